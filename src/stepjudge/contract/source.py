"""A submitted file, decoded the way Python would decode it."""

import codecs
import hashlib
import io
import re
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePath

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.text import one_line

MAX_SOURCE_BYTES = 500_000

# PEP 263: a comment on the first line, or on the second if the first holds no code.
_CODING_LINE = re.compile(
    r"\ufeff?(?:[ \t\f]*+(?:#.*+)?\n)??[ \t\f]*+#.*?coding[:=][ \t]*+([-\w.]+)", re.A
)
# These encode host names, not files, and take quadratic time.
_SLOW_CODECS = ("idna", "punycode")
# Python is slow to look a huge name up, and then remembers it for good.
_LONGEST_CODEC = 64


@dataclass(frozen=True)
class Source:
    name: str
    """The file's base name, as messages show it."""

    text: str
    """Decoded, with \\n for newlines and no BOM. A coding line, if any, says UTF-8."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def read_source(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise ErrorCode.no_file(
            f"{one_line(str(path), 300)}: {why}. Give the path of a readable Python file."
        ) from None
    return decode_source(path.name, data)


def decode_source(name: str, data: bytes) -> Source:
    name = one_line(PurePath(name).name, 120) or "train.py"
    if len(data) > MAX_SOURCE_BYTES:
        raise ErrorCode.code_too_large(
            f"{name}: the file is over the limit of {MAX_SOURCE_BYTES:,} bytes. "
            "Remove embedded data and unused code."
        )
    text = _decode(name, data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    if not text.strip():
        raise ErrorCode.no_code(
            f"{name}: the file is empty. `stepjudge examples DIR` writes starter files."
        )
    return Source(name, text)


def _decode(name: str, data: bytes) -> str:
    def undecodable(offset: int, reason: str) -> Failure:
        code, line = ErrorCode.syntax_error, data.count(b"\n", 0, offset) + 1
        finding = {"code": code, "line": line, "name": "encoding", "reason": reason}
        return code(f"{name}:{line}: {reason}", findings=[finding])

    advice = "Save it as UTF-8 text, not as UTF-16 or UTF-32."
    if b"\0" in data:
        raise undecodable(data.index(b"\0"), f"the file is binary: it has null bytes. {advice}")
    head = data.decode(errors="replace")  # The first lines may be in the encoding that they name.
    declared = _CODING_LINE.match(head)
    shown = one_line(declared[1]) if declared else "utf-8"
    try:
        if declared and len(declared[1]) > _LONGEST_CODEC:
            raise LookupError(shown)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(head.encode()).readline)
        if codecs.lookup(encoding).name in _SLOW_CODECS:
            raise LookupError(encoding)
        with warnings.catch_warnings(action="ignore"):
            text = data.decode(encoding)
        text.encode()  # Some codecs give lone surrogates, which nothing downstream can store.
    except UnicodeDecodeError as error:
        at = len(data) - len(error.object) + error.start  # It leaves out a BOM.
        raise undecodable(at, f"the file is binary, or is not valid {shown}. {advice}") from None
    except (LookupError, SyntaxError, UnicodeError):
        reason = f"the file can't be read as {shown}, or has UTF-8's BOM. Remove the coding line."
        raise undecodable(declared.start(1) if declared else 0, reason) from None
    # Whoever stores the text writes UTF-8, and `inspect` (so Triton too) obeys the coding line
    # when it reads the file back.
    if not encoding.startswith("utf-8") and (stale := _CODING_LINE.match(text)):
        text = f"{text[: stale.start(1)]}utf-8{text[stale.end(1) :]}"
    return text
