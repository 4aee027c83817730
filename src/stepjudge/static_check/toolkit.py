"""Noticing an import of something that the toolkit doesn't have. The toolkit is read, not run."""

import ast
import difflib
from collections.abc import Iterator
from functools import cache

from stepjudge.contract.errors import ErrorCode
from stepjudge.paths import PACKAGE
from stepjudge.static_check.findings import MAX_SHOWN, Finding
from stepjudge.static_check.scopes import Scopes
from stepjudge.static_check.syntax import tree_of

_TOOLKIT = "stepjudge.parallel"


def misspelt_imports(scopes: Scopes) -> list[Finding]:
    findings: list[Finding] = []
    for alias, statement in scopes.parent.items():
        if len(findings) < MAX_SHOWN and isinstance(alias, ast.alias):
            name = _imported(alias, statement)
            if name.startswith(f"{_TOOLKIT}.") and not _is_tried(statement, scopes):
                findings += _unknown(name, alias.lineno)
    return findings


def _imported(alias: ast.alias, statement: ast.AST) -> str:
    if isinstance(statement, ast.ImportFrom):
        return "" if statement.level else f"{statement.module}.{alias.name}"
    return alias.name


def _is_tried(statement: ast.AST, scopes: Scopes) -> bool:
    """A file may look for a name that only another release has."""
    return isinstance(scopes.parent[statement], ast.Try | ast.TryStar | ast.ExceptHandler | ast.If)


def _unknown(name: str, line: int) -> Iterator[Finding]:
    module, known = _TOOLKIT, _names("__init__") | _modules()
    first, *rest = name[:200].removeprefix(f"{_TOOLKIT}.").split(".")
    if first in _modules() and rest:
        module, known, first = f"{_TOOLKIT}.{first}", _names(first), rest[0]
    if first != "*" and not first.startswith("__") and first not in known:
        near = difflib.get_close_matches(first, sorted(known), 1)
        advice = f"Did you mean {near[0]}?" if near else f"help({module}) lists its parts."
        reason = f"{module} has no {first}. {advice}"
        yield Finding(ErrorCode.policy_violation, line, f"{module}.{first}", reason)


@cache
def _modules() -> frozenset[str]:
    return frozenset(path.stem for path in (PACKAGE / "parallel").glob("*.py"))


@cache
def _names(module: str) -> frozenset[str]:
    names = Scopes(tree_of((PACKAGE / "parallel" / f"{module}.py").read_text("utf-8"))).globals
    return frozenset(name for name, variable in names.items() if variable.bindings)
