"""The layout that a submission declares, read from its syntax tree and never run."""

import ast
import math
from dataclasses import dataclass, fields

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line
from stepjudge.static_check.findings import Finding
from stepjudge.static_check.scopes import Scopes


@dataclass(frozen=True)
class Strategy:
    dp_size: int = 1
    tp_size: int = 1
    pp_size: int = 1
    cp_size: int = 1
    ep_size: int = 1

    @property
    def ranks(self) -> int:
        return self.dp_size * self.tp_size * self.pp_size * self.cp_size * self.ep_size

    def replica_of(self, rank: int) -> int:
        return rank // (self.ranks // self.dp_size)

    def __str__(self) -> str:
        text = f"dp {self.dp_size} × tp {self.tp_size} × pp {self.pp_size}"
        rare = {"cp": self.cp_size, "ep": self.ep_size}
        return text + "".join(f" × {axis} {size}" for axis, size in rare.items() if size > 1)


_KEYS = tuple(field.name for field in fields(Strategy))
_SHORTHANDS = {"ddp": "dp_size", "fsdp": "dp_size", "tp": "tp_size"}
# Python refuses to print an integer of thousands of digits, and a hex literal can be one.
_MAX_SIZE = 10**9
_Entries = list[tuple[ast.expr | str | None, ast.expr]]


def read_strategy(scopes: Scopes, ranks: int) -> Strategy | list[Finding]:
    """The declared strategy, or everything that is wrong with the declaration."""
    if ranks == 1 and not scopes.bindings("get_strategy"):
        return Strategy()
    example = f'{{"dp_size": {ranks}, "tp_size": 1, "pp_size": 1}}'
    value = _returned_value(scopes, ranks, example)

    entries: _Entries
    match value:
        case Finding():
            return [value]
        case ast.Constant(str(word)) if word.lower() in _SHORTHANDS:
            return Strategy(**{_SHORTHANDS[word.lower()]: ranks})
        case ast.Dict(keys, sizes):
            entries = list(zip(keys, sizes, strict=True))
        case ast.Call(ast.Name("dict"), [], keywords):
            entries = [(keyword.arg, keyword.value) for keyword in keywords]
        case _:
            reason = (
                'get_strategy must return a literal dict, "ddp", "fsdp" or "tp", '
                f"not {_describe(value)}. Write return {example}."
            )
            return [_finding(value.lineno, reason)]

    strategy = _read_entries(entries, scopes, ranks)
    if isinstance(strategy, Strategy) and strategy.ranks != ranks:
        reason = (
            f"get_strategy declares {strategy} = {_count(strategy.ranks)}, but the benchmark has "
            f"{_count(ranks)}. Make the sizes multiply to {ranks}."
        )
        return [_finding(value.lineno, reason)]
    return strategy


def _returned_value(scopes: Scopes, ranks: int, example: str) -> ast.expr | Finding:
    match scopes.bindings("get_strategy"):
        case []:
            return _finding(
                1,
                f"get_strategy is missing, and the benchmark has {_count(ranks)}. "
                f"Add def get_strategy(): return {example}.",
            )
        case [first, second, *_]:
            return _finding(
                second.lineno,
                f"get_strategy is already defined on line {first.lineno}. Keep one definition.",
            )
        case [ast.FunctionDef(decorator_list=[]) as function] if function in scopes.tree.body:
            pass
        case others:
            return _finding(
                others[0].lineno,
                "get_strategy is read, never run, so it must be a plain def at the top level, "
                f"with no decorator. Write def get_strategy(): return {example}.",
            )

    match _returns(function):
        case [ast.Return(ast.expr() as value) as only] if only in function.body:
            return value
        case [_, second_return, *_]:
            line, problem = second_return.lineno, "has more than one return"
        case [ast.Return(ast.expr()) as nested]:
            line, problem = nested.lineno, "returns from inside a block"
        case _:
            line, problem = function.lineno, "returns nothing"
    return _finding(
        line,
        f"get_strategy {problem}. It is read, never run, so give it a single return, "
        f"such as return {example}.",
    )


def _returns(function: ast.FunctionDef) -> list[ast.Return]:
    found = []
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return):
            found.append(node)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            pending += ast.iter_child_nodes(node)
    return sorted(found, key=lambda node: node.lineno)


def _read_entries(entries: _Entries, scopes: Scopes, ranks: int) -> Strategy | list[Finding]:
    sizes: dict[str, int] = {}
    seen: set[str] = set()
    findings = []
    for key, size in entries:
        line = key.lineno if isinstance(key, ast.expr) else size.lineno
        name = key.value if isinstance(key, ast.Constant) else key
        if not isinstance(name, str):
            what = _describe(key) if isinstance(key, ast.expr) else "a ** expansion"
            reason = f'a strategy key must be a literal string such as "pp_size", not {what}.'
            findings.append(_finding(line, reason))
        elif name not in _KEYS:
            findings.append(_finding(line, _unknown_key(name), name))
        elif name in seen:
            findings.append(_finding(line, f"{name} is given twice. Keep one.", name))
        else:
            seen.add(name)
            if number := _literal_size(size):
                sizes[name] = number
            else:
                reason = _bad_size(name, size, _sizes_meant(entries, scopes, ranks)[name], ranks)
                findings.append(_finding(size.lineno, reason, name))
    return findings or Strategy(**sizes)


def _literal_size(node: ast.expr | None) -> int | None:
    number = node.value if isinstance(node, ast.Constant) else None
    return number if type(number) is int and 1 <= number <= _MAX_SIZE else None


def _sizes_meant(entries: _Entries, scopes: Scopes, ranks: int) -> dict[str, int | None]:
    """A constant's value, or the ranks that the other sizes leave. None where that is unknown."""
    given = {key.value if isinstance(key, ast.Constant) else key: size for key, size in entries}
    meant = {name: _literal_size(scopes.value(given[name])) for name in _KEYS if name in given}
    unknown = [name for name, number in meant.items() if number is None]
    left, remainder = divmod(ranks, math.prod(filter(None, meant.values())))
    if remainder or (not unknown and left != 1):
        return dict.fromkeys(meant)
    return meant | dict.fromkeys(unknown, left) if len(unknown) == 1 else meant


def _unknown_key(key: str) -> str:
    near = [known for known in _KEYS if key[:2].lower() == known[:2]]
    advice = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(_KEYS)}."
    return f'"{one_line(key)}" is not a strategy key. {advice}'


def _bad_size(key: str, size: ast.expr, meant: int | None, ranks: int) -> str:
    match size:
        case ast.Constant(int(number)) if number > _MAX_SIZE:
            rule = f"at most {ranks}"
        case ast.Constant(0) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
            rule = "a literal integer of at least 1"
        case _:
            rule = "a literal integer"
    advice = f'Write "{key}": {meant}' if meant else f"Write sizes that multiply to {ranks}"
    return f"{key} must be {rule}, not {_describe(size)}. {advice}."


def _describe(node: ast.expr) -> str:
    match node:
        case ast.Constant(int(number)) | ast.UnaryOp(_, ast.Constant(int(number))) if (
            number > _MAX_SIZE
        ):
            return "an enormous number"
        case ast.Constant(str(text)):
            return f'the string "{one_line(text)}"'
        case ast.Constant() | ast.UnaryOp(_, ast.Constant()):
            return one_line(ast.unparse(node))
        case ast.Name(name):
            return f"the name {one_line(name)}"
        case ast.Call():
            return "a call"
        case ast.Tuple() | ast.List() | ast.Set() | ast.Dict():
            return f"a {type(node).__name__.lower()}"
    return "an expression"


def _count(ranks: int) -> str:
    return "1 rank" if ranks == 1 else f"{ranks} ranks"


def _finding(line: int, reason: str, name: str = "get_strategy") -> Finding:
    return Finding(ErrorCode.invalid_strategy, line, name, reason)
