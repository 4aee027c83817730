"""Which variable each name in a syntax tree means, by Python's scoping rules.

Nothing here recurses: Python compiles expressions that are deeper than its own call stack.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

Binding = ast.stmt | ast.expr | ast.alias | ast.arg | ast.ExceptHandler | ast.pattern
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Lambdas can nest thousands deep. Searching them all for every name would take quadratic time.
_MAX_NESTING = 20


@dataclass(eq=False)
class Variable:
    bindings: list[Binding] = field(default_factory=list)
    """The nodes that bind it. Empty for a builtin."""

    reads: list[ast.Name] = field(default_factory=list)


@dataclass(eq=False)
class _Scope:
    node: ast.AST
    outer: "_Scope | None"
    variables: defaultdict[str, Variable] = field(default_factory=lambda: defaultdict(Variable))
    declared: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)


class Scopes:
    """An index of one module. It ignores control flow: any binding may reach any read."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.parent: dict[ast.AST, ast.AST] = {}
        """Every node but the module, with the node that holds it."""
        self.variable: dict[ast.AST, Variable] = {}
        """The variable that a node reads or binds."""
        self.star_imports: list[ast.ImportFrom] = []

        module = _Scope(tree, None)
        self.globals = module.variables
        mentions = list(self._mentions(module))
        for scope, name, node in mentions:
            if not _is_read(node) and name not in scope.declared:
                scope.variables.setdefault(name, Variable())
        for scope, name, node in mentions:
            variable = self.variable[node] = self._look_up(scope, name)
            if isinstance(node, ast.Name) and _is_read(node):
                variable.reads.append(node)
            elif not self._is_bare_annotation(node):
                variable.bindings.append(node)

    def bindings(self, name: str) -> list[Binding]:
        """What binds a global name, in the file's order."""
        found = self.globals.get(name, Variable()).bindings
        return sorted(found, key=lambda node: (node.lineno, node.col_offset))

    def value(self, node: ast.expr | None) -> ast.expr | None:
        """What a variable was assigned, if that is its only binding. Otherwise the node itself."""
        if isinstance(node, ast.Name) and len(bindings := self.variable[node].bindings) == 1:
            statement = self.parent[bindings[0]]
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                return statement.value
        return node

    def _is_bare_annotation(self, node: ast.AST) -> bool:
        statement = self.parent[node]
        return isinstance(statement, ast.AnnAssign) and statement.value is None

    def _look_up(self, start: _Scope, name: str) -> Variable:
        scope = start
        for _ in range(_MAX_NESTING):
            if scope.outer is None:
                break
            if scope is start or not isinstance(scope.node, ast.ClassDef):
                if name in scope.variables:
                    return scope.variables[name]
                if name in scope.declared and isinstance(scope.declared[name], ast.Global):
                    break
            scope = scope.outer
        return self.globals[name]

    def _mentions(self, module: _Scope) -> Iterator[tuple[_Scope, str, Binding]]:
        stack: list[tuple[ast.AST, _Scope]] = [(self.tree, module)]
        while stack:
            node, scope = stack.pop()
            match node:
                case ast.Global() | ast.Nonlocal():
                    scope.declared.update(dict.fromkeys(node.names, node))
                case ast.ImportFrom(names=[ast.alias(name="*")]):
                    self.star_imports.append(node)
                case ast.alias():
                    yield scope, node.asname or node.name.partition(".")[0], node
                case (
                    ast.Name(id=name)
                    | ast.arg(arg=name)
                    | ast.FunctionDef(name=name)
                    | ast.AsyncFunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.ExceptHandler(name=str(name))
                    | ast.MatchAs(name=str(name))
                    | ast.MatchStar(name=str(name))
                    | ast.MatchMapping(rest=str(name))
                ):
                    yield scope, name, node
            for child, child_scope in _children(node, scope):
                self.parent[child] = node
                stack.append((child, child_scope))


def _is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)


def _children(node: ast.AST, scope: _Scope) -> Iterator[tuple[ast.AST, _Scope]]:
    """A node's children, each with the scope that it is evaluated in."""
    children = [c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.expr_context)]
    other = scope
    moved: Iterable[ast.AST] = ()
    if isinstance(node, _COMPREHENSIONS):
        other, moved = _Scope(node, scope), children
    elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        other = _Scope(node, scope)
        moved = [node.body] if isinstance(node, ast.Lambda) else node.body
        if not isinstance(node, ast.ClassDef):
            moved = [*moved, node.args]
    elif isinstance(node, ast.arguments) and scope.outer is not None:
        other, moved = scope.outer, [c for c in children if not isinstance(c, ast.arg)]
    elif isinstance(node, ast.NamedExpr):
        while isinstance(other.node, _COMPREHENSIONS) and other.outer is not None:
            other = other.outer
        moved = [node.target]
    elsewhere = set(moved)
    return ((child, other if child in elsewhere else scope) for child in children)
