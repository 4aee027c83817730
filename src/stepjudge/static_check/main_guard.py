"""Removing the code that runs only when the file is a script. The judge imports it instead."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence


def drop_script_code(tree: ast.Module, entry_points: Iterable[str]) -> None:
    """Empty each `if __name__ == "__main__":`, and the functions that only it calls."""
    nodes = list(ast.walk(tree))
    guards = [node for node in nodes if isinstance(node, ast.If) and _is_guard(node.test)]
    if not guards or any(_sets_name(node) for node in nodes):
        return
    script = [statement for guard in guards for statement in guard.body]
    for guard in guards:
        guard.body = []

    functions: defaultdict[str, list[ast.stmt]] = defaultdict(list)
    imported: list[ast.AST] = []
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            functions[node.name].extend(node.body)
            imported.append(node.args)
        else:
            imported.append(node)
    live = _reachable({*entry_points, *_names(imported)}, functions)
    dead = _reachable(_names(script), functions) - live
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and not node.decorator_list and node.name in dead:
            node.body = []


def _is_guard(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(ast.And(), conditions):
            return any(_is_guard(condition) for condition in conditions)
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
        case ast.Compare(ast.Constant("__main__"), [ast.Eq()], [ast.Name("__name__")]):
            return True
    return False


def _sets_name(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "__name__" and isinstance(node.ctx, ast.Store)


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)}


def _reachable(roots: set[str], functions: Mapping[str, Sequence[ast.stmt]]) -> set[str]:
    seen, pending = set(roots), list(roots)
    while pending:
        new = _names(functions.get(pending.pop(), ())) - seen
        seen |= new
        pending += new
    return seen
