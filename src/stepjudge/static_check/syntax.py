"""From a submission's text to a syntax tree, in bounded time and memory."""

import ast
import gc
import json
import subprocess
import sys
import threading
import warnings

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.source import Source
from stepjudge.contract.text import one_line
from stepjudge.static_check.findings import Finding, refusal

COMPILE_CPU_SECONDS = 5
COMPILE_MEMORY_BYTES = 1 << 30
_PARSING = threading.Lock()

_TOO_COMPLEX = (
    "the file is too deeply nested or too complex for Python to compile. "
    "Split its longest expressions and deepest blocks."
)

# Some errors, such as `return` outside a function, only the compiler finds. But it takes quadratic
# time over a call's keywords and exponential memory over nested `finally` blocks, and it can't be
# interrupted. So it runs in a child under limits, which costs about 10 ms. Nothing is executed.
_COMPILE = """
import resource, sys

seconds, memory = map(int, sys.argv[1:])
for kind, limit in (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, memory):
    if not 0 <= resource.getrlimit(kind)[1] < limit:
        resource.setrlimit(kind, (limit, limit))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
text = sys.stdin.buffer.read().decode("utf-8", "surrogatepass")
try:
    compile(text, "<submission>", "exec")
except (SyntaxError, ValueError) as error:
    import json

    print(json.dumps([getattr(error, "lineno", None) or 1, str(getattr(error, "msg", error))]))
except (MemoryError, OverflowError, RecursionError, SystemError):
    print("[1, null]")
"""


def parse(source: Source) -> ast.Module:
    """The tree of a file that compiles. Any other file is a `syntax_error`."""
    _try_compiling(source)
    try:
        return tree_of(source.text)
    except SyntaxError as error:  # This process may allow integers fewer digits than the child.
        raise _syntax_error(source, error.lineno or 1, error.msg) from None
    except (MemoryError, RecursionError):
        raise _syntax_error(source, 1, None) from None


def tree_of(text: str) -> ast.Module:
    """`ast.parse` for any thread.

    In early releases of Python 3.11 it raises SystemError if another thread parses meanwhile,
    which a finalizer allows. So the collector is off.
    """
    with _PARSING, warnings.catch_warnings(action="ignore"):
        collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(text, "<submission>")
        finally:
            if collecting:
                gc.enable()


def _try_compiling(source: Source) -> None:
    limits = str(COMPILE_CPU_SECONDS), str(COMPILE_MEMORY_BYTES)
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _COMPILE, *limits],
            input=source.text.encode("utf-8", "surrogatepass"),
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise ErrorCode.check_failed(f"The static check could not start: {error}.") from error
    if child.returncode > 0:
        why = one_line(child.stderr.decode(errors="replace").strip(), 400)
        raise ErrorCode.check_failed(f"The static check could not run Python: {why}")
    if child.returncode < 0:
        raise _syntax_error(source, 1, None)
    if child.stdout:
        raise _syntax_error(source, *json.loads(child.stdout))


def _syntax_error(source: Source, line: int, message: str | None) -> Failure:
    if message is None:
        reason = _TOO_COMPLEX
    elif "set_int_max_str_digits" in message:  # Python's advice would be no use to a miner.
        reason = "this integer has too many digits for Python to compile. Write a smaller one."
    else:
        python = "Python {}.{}".format(*sys.version_info)
        reason = f"not valid {python}: {message}{'' if message.endswith(('.', '?')) else '.'}"
    return refusal(source.name, [Finding(ErrorCode.syntax_error, max(line, 1), "syntax", reason)])
