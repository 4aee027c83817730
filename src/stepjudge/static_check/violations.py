"""Finding the places where a submission breaks the policy.

Dotted names flow forward from imports and builtins, through attributes and assignments, for as long
as they could still lead to a rule. Each node is visited once per name, so the time is linear.
"""

import ast
import builtins
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import one_line
from stepjudge.static_check import policy as rules
from stepjudge.static_check.findings import Finding
from stepjudge.static_check.policy import Policy, canonical, parents
from stepjudge.static_check.scopes import Scopes, Variable

_ENVIRONS = ("os.environ", "os.environb")
_ENV_UPDATERS = tuple(f"{environ}.update" for environ in _ENVIRONS)
_ENV_SETTERS = (
    "os.putenv",
    "os.unsetenv",
    *(
        f"{environ}.{method}"
        for environ in _ENVIRONS
        for method in ("setdefault", "pop", "__setitem__", "__delitem__")
    ),
)
_WATCHED = {
    name
    for leaf in (*rules.OPENERS, *rules.SAVERS, *_ENV_SETTERS, *_ENV_UPDATERS, "sys.modules")
    for name in (leaf, *parents(leaf))
} | {"builtins"}
_METHODS = {name.rpartition(".")[2]: name for name in rules.REFUSED_METHODS}
_WRITE_MODE = re.compile(r"(?=.*[wax+])[rwaxbt+]{1,3}")
_STREAMS = (1, 2, "/dev/null", "/dev/stdout", "/dev/stderr")
# Honest code gives a variable one or two meanings. The cap bounds the work on a file that doesn't.
_MAX_MEANINGS = 4
# One long string can be used many times, so only its start is read.
_MAX_TEXT = 200


def find_violations(scopes: Scopes, policy: Policy) -> list[Finding]:
    return _Search(scopes, policy).run()


class _Search:
    def __init__(self, scopes: Scopes, policy: Policy) -> None:
        self.scopes = scopes
        self.policy = policy
        self.reason = cache(policy.reason)
        self.known = policy.names | _WATCHED
        self.findings: list[Finding] = []
        self.pending: deque[tuple[ast.expr, str]] = deque()
        self.meanings: defaultdict[Variable, set[str]] = defaultdict(set)
        self.checked_mappings: set[ast.AST] = set()
        # `import socket` is excused if the file goes on to use a member that is exempt.
        self.unless_excused: list[tuple[str, int]] = []
        self.excused: set[str] = set()

    def run(self) -> list[Finding]:
        self._start_from_imports()
        self._start_from_unbound_names()
        while self.pending:
            self._follow(*self.pending.popleft())
        for name, line in self.unless_excused:
            if name not in self.excused:
                self._refuse(line, name)
        self._check_methods()
        return sorted(self.findings, key=lambda finding: (finding.line, finding.name))

    def _start_from_imports(self) -> None:
        for node, statement in self.scopes.parent.items():
            match node, statement:
                case ast.alias("*"), _:
                    pass
                case ast.alias(name, asname) as alias, ast.Import():
                    self._admit(alias.lineno, name := canonical(name))
                    if not self._is_closed(name):
                        bound = name if asname else name.partition(".")[0]
                        self._bind(self.scopes.variable[alias], bound)
                case ast.alias(member) as alias, ast.ImportFrom(str(module), _, 0):
                    if self._admit(alias.lineno, name := _member(module[:_MAX_TEXT], member)):
                        self._bind(self.scopes.variable[alias], name)

    def _start_from_unbound_names(self) -> None:
        """A name that the file never binds is a builtin, or comes from a star import."""
        starred = set()
        for node in self.scopes.star_imports:
            if node.module and not node.level:
                if self.reason(module := canonical(node.module)):
                    self._refuse(node.lineno, module)
                else:
                    starred.add(module)

        candidates = [("__builtins__", "builtins")]
        for name in sorted(self.known):
            module, _, member = name.rpartition(".")
            if module in starred or name in vars(builtins):
                candidates.append((member, name))
        for member, name in candidates:
            variable = self.scopes.globals.get(member)
            if variable and not variable.bindings:
                for read in variable.reads:
                    self._reach(read, name)

    def _admit(self, line: int, name: str, *, in_passing: bool = False) -> bool:
        """Judge one mention of a name, and say whether its uses are worth following."""
        if self._is_closed(name):
            self._refuse(line, name)
            return False
        if self.reason(name) is None:
            self.excused.update(parents(name))
        elif not in_passing:
            self.unless_excused.append((name, line))
        return name in self.known

    def _is_closed(self, name: str) -> bool:
        """Whether the name and everything beneath it are refused."""
        return self.reason(name) is not None and not self.policy.has_exempt_member(name)

    def _bind(self, variable: Variable, name: str) -> None:
        meanings = self.meanings[variable]
        if name in self.known and name not in meanings and len(meanings) < _MAX_MEANINGS:
            meanings.add(name)
            self.pending.extend((read, name) for read in variable.reads)

    def _reach(self, node: ast.expr, name: str) -> None:
        in_passing = isinstance(self.scopes.parent[node], ast.Attribute)
        if self._admit(node.lineno, name, in_passing=in_passing):
            self.pending.append((node, name))

    def _follow(self, node: ast.expr, name: str) -> None:
        """`node` evaluates to `name`. See what the code around it does with that."""
        match user := self.scopes.parent[node]:
            case ast.Attribute():
                self._reach(user, _member(name, user.attr))
            case ast.Call() if user.func is node:
                self._check_call(user, name)
            case ast.Call(ast.Name("getattr"), [owner, key, *_]) if owner is node:
                if member := self._text(key):
                    self._reach(user, _member(name, member))
            case ast.Subscript() if user.value is node:
                if name in _ENVIRONS and not isinstance(user.ctx, ast.Load):
                    self._check_variable(user.slice, user.lineno)
                elif name in ("sys.modules", "builtins") and (found := self._text(user.slice)):
                    self._reach(user, canonical(found))
            case ast.AugAssign() if user.target is node and name in _ENVIRONS:
                self._check_mapping(user.value)
            case ast.IfExp() if user.test is not node:
                self.pending.append((user, name))
            case _:
                for target in self._targets(node, user):
                    if isinstance(target, ast.Name):
                        self._bind(self.scopes.variable[target], name)

    def _targets(self, value: ast.expr, user: ast.AST) -> list[ast.expr]:
        match user:
            case ast.Assign() if user.value is value:
                return user.targets
            case ast.AnnAssign() | ast.NamedExpr() if user.value is value:
                return [user.target]
        return []

    def _check_call(self, call: ast.Call, name: str) -> None:
        if name in rules.OPENERS:
            file = self.scopes.value(_argument(call, 0, "file"))
            if self._writes(_argument(call, 1, "mode")) and not _is_stream(file):
                self._refuse(call.lineno, name, rules.FILE_WRITES, "{} for writing")
        elif name in rules.SAVERS:
            if _is_path(self.scopes.value(_argument(call, rules.SAVERS[name], "f", "file"))):
                self._refuse(call.lineno, name, rules.FILE_WRITES, "{} to a path")
        elif name in _ENV_SETTERS:
            self._check_variable(_argument(call, 0, "key"), call.lineno)
        elif name in _ENV_UPDATERS:
            self._check_mapping(call)
            self._check_mapping(_argument(call, 0))

    def _check_mapping(self, node: ast.expr | None) -> None:
        mapping = self.scopes.value(node)
        if mapping is not None and mapping not in self.checked_mappings:
            self.checked_mappings.add(mapping)
            for key, line in _keys(mapping):
                self._check_variable(key, line)

    def _check_variable(self, key: ast.expr | None, line: int) -> None:
        match self.scopes.value(key):
            case ast.JoinedStr([start, *_]) | ast.BinOp(start):
                name = f"{self._text(start)}*"
            case whole:
                name = self._text(whole)
        if name.startswith(rules.LINK_VARIABLES):
            self._refuse(line, name, rules.LINK_SETTINGS, "changing {}")
        elif name.isupper():  # An operator may have forbidden it. No module is spelt like this.
            self._refuse(line, name, None, "changing {}")

    def _check_methods(self) -> None:
        nodes = self.scopes.parent
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        for node in nodes:
            match node:
                case ast.Call(ast.Attribute(_, "open")) if "open" not in own:
                    if node.args and self._writes(node.args[0]):
                        self._refuse(node.lineno, "open", rules.FILE_WRITES, "{} for writing")
                case ast.Call(ast.Attribute(_, method)) if method in _METHODS and method not in own:
                    name = _METHODS[method]
                    self._refuse(node.lineno, name, rules.REFUSED_METHODS[name])

    def _writes(self, mode: ast.expr | None) -> bool:
        return _WRITE_MODE.fullmatch(self._text(mode)) is not None

    def _text(self, node: ast.expr | None) -> str:
        """The start of a literal string, also through a variable. Empty for anything else."""
        match self.scopes.value(node):
            case ast.Constant(str(text)):
                return text[:_MAX_TEXT]
            case ast.Constant(bytes(data)):
                return data[:_MAX_TEXT].decode("latin-1")
        return ""

    def _refuse(self, line: int, name: str, default: str | None = None, what: str = "{}") -> None:
        if reason := self.reason(name, default):
            sentence = f"{what.format(one_line(name))} is refused: {reason}"
            self.findings.append(Finding(ErrorCode.policy_violation, line, name, sentence))


def _member(owner: str, member: str) -> str:
    return canonical(f"{owner}.{member}")


def _argument(call: ast.Call, position: int, *keywords: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg in keywords), None)


def _keys(mapping: ast.expr) -> Iterator[tuple[ast.expr, int]]:
    match mapping:
        case ast.Dict(keys):
            yield from ((key, key.lineno) for key in keys if key)
        case ast.Call(keywords=keywords):
            yield from ((ast.Constant(keyword.arg), keyword.lineno) for keyword in keywords)
        case ast.List(pairs) | ast.Tuple(pairs):
            for pair in pairs:
                if isinstance(pair, ast.Tuple) and pair.elts:
                    yield pair.elts[0], pair.lineno


def _is_stream(file: ast.expr | None) -> bool:
    match file:
        case ast.Constant(value):
            return value in _STREAMS
        case ast.Attribute(_, "devnull") | ast.Name("devnull"):
            return True
        case ast.Call(ast.Attribute(ast.Attribute(_, "stdout" | "stderr"), "fileno")):
            return True
    return False


def _is_path(file: ast.expr | None) -> bool:
    match file:
        case ast.Constant(str()) | ast.JoinedStr() | ast.BinOp():
            return True
        case ast.Call(ast.Name("Path" | "str") | ast.Attribute(_, "Path" | "join" | "format")):
            return True
    return False
