"""A submitted file, decoded the way Python would decode it."""

import codecs
import hashlib
import re
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePath

from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.text import one_line

MAX_SOURCE_BYTES = 500_000

# PEP 263: a comment on the first line, or on the second if the first holds no code.
_CODING_LINE = re.compile(
    r"(?:[ \t\f]*+(?:#.*+)?\n)??[ \t\f]*+#.*?coding[:=][ \t]*+([-\w.]+)", re.A
)
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# These encode host names, not files, and take quadratic time.
_SLOW_CODECS = ("idna", "punycode")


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
            f"{one_line(str(path), 300)}: {why}. Give the path of a readable Python file.",
        ) from None
    return decode_source(path.name, data)


def decode_source(name: str, data: bytes) -> Source:
    name = one_line(PurePath(name).name, 120) or "train.py"
    if len(data) > MAX_SOURCE_BYTES:
        raise ErrorCode.code_too_large(
            f"{name}: the file is over the limit of {MAX_SOURCE_BYTES:,} bytes. "
            "Remove embedded data and unused code.",
        )
    text = _decode(name, data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    if not text.strip():
        raise ErrorCode.no_code(
            f"{name}: the file is empty. `stepjudge examples DIR` writes starter files."
        )
    return Source(name, text)


def _decode(name: str, data: bytes) -> str:
    def undecodable(offset: int, reason: str) -> Failure:
        line = data.count(b"\n", 0, offset) + 1
        finding = {
            "code": ErrorCode.syntax_error,
            "line": line,
            "name": "encoding",
            "reason": reason,
        }
        return ErrorCode.syntax_error(f"{name}:{line}: {reason}", findings=[finding])

    if data.startswith(_WIDE_BOMS) or _is_wide_ascii(data[:16]):
        raise undecodable(0, "the file is UTF-16 or UTF-32, not UTF-8. Save it as UTF-8.")
    if b"\0" in data:
        raise undecodable(
            data.index(b"\0"), "the file is binary: it has null bytes. Submit Python source text."
        )

    has_bom = data.startswith(codecs.BOM_UTF8)
    data = data.removeprefix(codecs.BOM_UTF8)
    declared = _CODING_LINE.match(data.decode("latin-1"))
    encoding, at = (_normal_name(declared[1]), declared.start(1)) if declared else ("utf-8", 0)
    shown = one_line(encoding)
    if has_bom and encoding != "utf-8":
        raise undecodable(
            at, f"the file has a UTF-8 BOM, but its coding line says {shown}. Remove that line."
        )
    try:
        if codecs.lookup(encoding).name in _SLOW_CODECS:
            raise LookupError(encoding)
        with warnings.catch_warnings(action="ignore"):
            text = data.decode(encoding)
        text.encode()  # Some codecs give lone surrogates, which nothing downstream can store.
    except UnicodeDecodeError as error:
        raise undecodable(
            error.start, f"the file is binary, or is not valid {shown}. Save it as UTF-8 text."
        ) from None
    except (LookupError, UnicodeError):
        raise undecodable(
            at, f"the file can't be read as {shown}. Save it as UTF-8, without the coding line."
        ) from None

    # Whoever stores the text writes UTF-8, and `inspect` (so Triton too) obeys the coding line
    # when it reads the file back.
    if encoding != "utf-8" and (stale := _CODING_LINE.match(text)):
        text = f"{text[: stale.start(1)]}utf-8{text[stale.end(1) :]}"
    return text


def _is_wide_ascii(head: bytes) -> bool:
    """Whether this is ASCII in UTF-16 without a BOM, where every other byte is zero."""
    return len(head) >= 4 and any(all(head[i::2]) and not any(head[1 - i :: 2]) for i in (0, 1))


def _normal_name(encoding: str) -> str:
    """Python's tokenizer ignores suffixes on these names, as in Emacs' `utf-8-unix`."""
    spelling = encoding.lower().replace("_", "-") + "-"
    if spelling.startswith("utf-8-"):
        return "utf-8"
    if spelling.startswith(("latin-1-", "iso-8859-1-", "iso-latin-1-")):
        return "latin-1"
    return encoding
