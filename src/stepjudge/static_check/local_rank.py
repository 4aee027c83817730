"""Noticing a file that takes its rank from its GPU's index or from LOCAL_RANK.

On an isolated link both are always 0. This is a guess, so it never refuses a file.
"""

import ast
import re

from stepjudge.contract.source import Source
from stepjudge.static_check.syntax import tree_of

_TAKES_A_RANK = re.compile(r"(?<!local_)rank$|stage|^(src|dst|peer)$", re.IGNORECASE)


def rank_from_device(source: Source) -> list[str]:
    """`source` has passed the static check."""
    nodes = list(ast.walk(tree_of(source.text)))
    names: set[str] = set()

    def is_index(node: ast.AST) -> bool:
        while isinstance(node, ast.BoolOp | ast.IfExp | ast.Call | ast.Subscript):
            match node:
                case ast.Call(args=[ast.Constant(value="LOCAL_RANK"), *_]):
                    return True
                case ast.Subscript(slice=key):
                    return isinstance(key, ast.Constant) and key.value == "LOCAL_RANK"
                case ast.BoolOp(values=[inner, *_]) | ast.IfExp(body=inner):
                    node = inner
                case ast.Call(func=ast.Name(id="int"), args=[inner]):
                    node = inner
                case ast.Call(func=function):
                    return _name(function) == "current_device"
        if isinstance(node, ast.Attribute) and node.attr == "index":
            return "dev" in _name(node.value).lower()
        return _name(node) in names

    for node in nodes:
        if isinstance(node, ast.Assign) and is_index(node.value):
            names.update(filter(None, map(_name, node.targets)))
    lines = [used.lineno for node in nodes for used in _ranks_in(node) if is_index(used)]
    return [
        f"{source.name}:{line}: this seems to take the rank from the device's index or from "
        "LOCAL_RANK. On an isolated link both are 0 on every rank. Use dist.get_rank()."
        for line in sorted(lines)[:1]
    ]


def _ranks_in(node: ast.AST) -> list[ast.expr]:
    """What this computes with, or passes on as a rank. Naming a device with it is neither."""
    match node:
        case ast.Compare(left=left, ops=[op, *_]) if not isinstance(op, ast.Is | ast.IsNot):
            return [left, *node.comparators]
        case ast.BinOp(left=left, right=right):
            return [left, right]
        case ast.Subscript(slice=index):
            return [index]
        case ast.keyword(arg=str(name), value=value) if _TAKES_A_RANK.search(name):
            return [value]
        case ast.Call(func=function, args=arguments) if _TAKES_A_RANK.search(_name(function)):
            return arguments
    return []


def _name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")
