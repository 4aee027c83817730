"""Everything that can be said about a submission without running it.

This is fast feedback, not the security boundary: when in doubt, a file passes.
"""

import ast
from typing import TYPE_CHECKING

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.source import Source
from stepjudge.contract.text import one_line
from stepjudge.hparams.link import Link
from stepjudge.static_check.findings import Finding, refusal
from stepjudge.static_check.local_rank import rank_from_device
from stepjudge.static_check.main_guard import drop_script_code
from stepjudge.static_check.policy import Policy
from stepjudge.static_check.scopes import Scopes
from stepjudge.static_check.strategy import Strategy, read_strategy
from stepjudge.static_check.syntax import parse
from stepjudge.static_check.toolkit import misspelt_imports
from stepjudge.static_check.violations import find_violations

if TYPE_CHECKING:
    from stepjudge.hparams.settings import Hparams

_ARGUMENTS = ("model", "data_iterator", "optimizer", "num_steps", "device")
_SIGNATURE = f"def inner_steps({', '.join(_ARGUMENTS)}, num_gpus=1)"
_DEFAULT_POLICY = Policy()


def static_check(source: Source, hparams: "Hparams") -> Strategy:
    policy = Policy(hparams.static_check.forbidden, hparams.static_check.allowed)
    return check_source(source, hparams.ranks, policy)


def notices_for(source: Source, hparams: "Hparams") -> list[str]:
    """What may go wrong in a file that has passed."""
    return rank_from_device(source) if Link.parse(hparams.link).isolated else []


def check_source(source: Source, ranks: int, policy: Policy = _DEFAULT_POLICY) -> Strategy:
    """Return the declared strategy, or raise one `SubmissionError` with every finding."""
    tree = parse(source)
    drop_script_code(tree, entry_points=("inner_steps", "get_strategy"))
    scopes = Scopes(tree)
    findings = _check_inner_steps(scopes) + find_violations(scopes, policy)
    findings += misspelt_imports(scopes)
    strategy = read_strategy(scopes, ranks)
    if isinstance(strategy, list):
        raise refusal(source.name, findings + strategy)
    if findings:
        raise refusal(source.name, findings)
    return strategy


def _check_inner_steps(scopes: Scopes) -> list[Finding]:
    bindings = scopes.bindings("inner_steps")
    if not bindings:
        # Only running the file would show what a star import binds.
        return [] if scopes.star_imports else [_finding(1, "is not defined at the top level")]

    functions = [
        node
        for node in bindings
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.decorator_list
    ]
    if len(functions) < len(bindings):
        return []
    if functions[-1] in scopes.tree.body:
        functions = functions[-1:]
    problems = [(function.lineno, _call_problem(function)) for function in functions]
    if all(problem for _, problem in problems):
        return [_finding(line, problem) for line, problem in problems]
    return []


def _call_problem(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    """Why the judge's call would fail, or nothing if it wouldn't."""
    if isinstance(function, ast.AsyncFunctionDef):
        return "is async, and the judge doesn't await it"
    args = function.args
    positional = args.posonlyargs + args.args
    required = positional[: len(positional) - len(args.defaults)] + [
        arg for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True) if not default
    ]
    by_keyword = {arg.arg for arg in args.args + args.kwonlyargs}
    passed = by_keyword & {*_ARGUMENTS, "num_gpus"}

    problems = []
    if not args.kwarg and (unknown := [name for name in _ARGUMENTS if name not in by_keyword]):
        problems.append(f"has no keyword parameter {', '.join(unknown)}")
    if unfilled := [arg.arg for arg in required if arg.arg not in passed]:
        problems.append(f"would get no value for {one_line(', '.join(unfilled))}")
    return f"is called by keyword, but it {' and '.join(problems)}" if problems else ""


def _finding(line: int, problem: str) -> Finding:
    reason = f"inner_steps {problem}. Write {_SIGNATURE}."
    return Finding(ErrorCode.missing_inner_steps, line, "inner_steps", reason)
