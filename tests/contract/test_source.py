import codecs
import encodings
import hashlib
import os

import pytest

from stepjudge.contract.errors import ConfigError, SubmissionError
from stepjudge.contract.source import MAX_SOURCE_BYTES, Source, decode_source, read_source

TEXT = 'word = "café"\nlines = """a\nb"""\n'


def run(code):
    names = {}
    exec(compile(code, "train.py", "exec"), names)
    return names["word"], names["lines"]


def test_a_file_is_read_under_its_base_name(tmp_path):
    (tmp_path / "train.py").write_bytes(TEXT.encode())
    source = read_source(tmp_path / "train.py")
    assert source == Source("train.py", TEXT)
    assert source.sha256 == hashlib.sha256(TEXT.encode()).hexdigest()


@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_bom_and_newlines_leave_no_trace(bom, newline):
    assert decode_source("train.py", bom + TEXT.replace("\n", newline).encode()).text == TEXT


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        ("# -*- coding: utf-8 -*-\n", "utf-8"),
        ("# coding: utf-8-unix\n", "utf-8"),
        ("# coding: UTF_8\n", "utf-8-sig"),
        ("# coding=latin-1\r\n", "latin-1"),
        ("#!/usr/bin/env python\n# vim: set fileencoding=cp1252 :\n", "cp1252"),
        ("\n# coding: utf-7\n", "utf-7"),
        ("# coding: latin-1\n# coding: cp437\n", "latin-1"),
        ("# café\n# coding: latin-1\n", "latin-1"),
        ("# coding: cp1252, café\r", "cp1252"),
        ("pass\n# coding: latin-1\n", "utf-8"),
        ("#\n#\n# coding: latin-1\n", "utf-8"),
    ],
)
def test_coding_lines_mean_what_they_mean_to_python(head, encoding):
    data = (head + TEXT).encode(encoding)
    source = decode_source("train.py", data)
    assert run(source.text) == run(data) == ("café", "a\nb")
    assert run(source.text.encode()) == run(data), "the text survives being stored as UTF-8"
    assert decode_source("train.py", source.text.encode()) == source


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"", "no_code", "empty"),
        (b" \r\n\t\n", "no_code", "empty"),
        (codecs.BOM_UTF8, "no_code", "empty"),
        (b"#" * (MAX_SOURCE_BYTES + 1), "code_too_large", "500,000 bytes"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "syntax_error", "binary"),
        (b"x = 1\ny = 2\0\n", "syntax_error", ":2: the file is binary"),
        (b"x = 1\n\n# caf\xe9\n", "syntax_error", ":3: the file is binary, or is not valid utf-8"),
        (TEXT.encode("utf-16"), "syntax_error", "UTF-16"),
        (TEXT.encode("utf-16-be"), "syntax_error", "UTF-16"),
        (TEXT.encode("utf-16-le"), "syntax_error", "Save it as UTF-8"),
        (TEXT.encode("utf-32"), "syntax_error", "UTF-32"),
        (codecs.BOM_UTF8 + b"# coding: latin-1\nx = 1\n", "syntax_error", "BOM"),
        (b"#\n# coding: klingon\n", "syntax_error", ":2: the file can't be read as klingon"),
        (b"# coding: zlib\nx = 1\n", "syntax_error", "can't be read as zlib"),
        (b"# coding: punycode\n-" + b"a" * 400_000, "syntax_error", "can't be read as punycode"),
        (b"# coding: unicode_escape\n# \\ud800 \\q\n", "syntax_error", "can't be read as"),
    ],
    ids=lambda value: repr(value[:24]),
)
@pytest.mark.filterwarnings("error")
def test_bad_bytes_get_one_line_that_names_the_cause(data, code, words):
    with pytest.raises(SubmissionError) as caught:
        decode_source("train.py", data)
    assert caught.value.code == code
    assert caught.value.message.startswith("train.py:")
    assert words in caught.value.message
    assert "\n" not in caught.value.message


@pytest.mark.parametrize("head", [b"", codecs.BOM_UTF8, b"#\n", b"\x0c", b"#\xff\n"])
def test_a_huge_name_in_a_coding_line_is_not_kept_in_memory(head):
    with pytest.raises(SubmissionError, match="can't be read as"):
        decode_source("train.py", head + b"# coding: " + b"a" * 400_000)
    assert max(map(len, encodings._cache), default=0) < 100


def test_the_limit_itself_is_allowed():
    assert len(decode_source("train.py", b"#" * MAX_SOURCE_BYTES).text) == MAX_SOURCE_BYTES


def test_a_huge_file_is_not_read_whole(tmp_path):
    path = tmp_path / "train.py"
    path.touch()
    os.truncate(path, 1 << 40)
    with pytest.raises(SubmissionError) as caught:
        read_source(path)
    assert caught.value.code == "code_too_large"


@pytest.mark.parametrize(
    ("name", "words"), [("absent.py", "No such file"), (".", "Is a directory"), ("a\0b", "null")]
)
def test_an_unreadable_path_is_the_operators_mistake(tmp_path, name, words):
    with pytest.raises(ConfigError, match=words) as caught:
        read_source(tmp_path / name)
    assert caught.value.code == "no_file"


def test_a_name_is_made_safe_to_show_and_to_compile():
    source = decode_source("../up/\x1b[2J\0a\n.py", b"x = 1\n")
    assert source.name == r"\x1b[2J\x00a\n.py"
    compile(source.text, source.name, "exec")
