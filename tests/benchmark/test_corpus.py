import itertools
import json

import numpy as np
import pytest

from stepjudge.benchmark.corpus import documents, draw_batches, pack
from stepjudge.contract.errors import ConfigError

TEXTS = ["The café opened.", "It closed\nat five.\u2028Sharp.", "中文"]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
LINES = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)


def read(path):
    return list(documents(str(path), "train"))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "One café.\n\nTwo.\n", ["One café.\n\nTwo.\n"]),
        ("no-suffix", "One.", ["One."]),
        ("a.json", json.dumps(TEXTS), TEXTS),
        ("a.json", json.dumps(RECORDS, indent=2, ensure_ascii=False), TEXTS),
        ("a.json", json.dumps(RECORDS[0]), TEXTS[:1]),
        ("a.json", LINES, TEXTS),
        ("a.JSONL", f"\n{LINES}\n \n", TEXTS),
        ("a.ndjson", '"bare"\n{"text": null}', ["bare", ""]),
    ],
    ids=["text", "bare", "strings", "objects", "object", "misnamed", "lines", "null"],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_each_format_gives_its_documents(tmp_path, name, text, expected, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert read(tmp_path / name) == expected


def test_a_long_text_is_read_in_parts_and_loses_nothing(tmp_path):
    text = "".join(f"line {number}\n" for number in range(200_000))
    (tmp_path / "a.txt").write_text(text)
    parts = read(tmp_path / "a.txt")
    assert len(parts) == 3
    assert "".join(parts) == text


def test_a_folder_is_read_by_name_without_hidden_or_foreign_files(tmp_path):
    folder = tmp_path / ".data"
    files = {"c.md": "three", "a.jsonl": '"one"', "b/z.txt": "two", "photo.png": "\0"}
    for name, text in (files | {"._c.md": "\0", ".ipynb_checkpoints/c.md": "copy"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    assert read(folder) == ["one", "two", "three"]


def test_the_built_in_corpus_is_english_without_repeats():
    texts = read("python-docs")
    assert len(set(texts)) == len(texts)
    assert sum(text.count(" the ") for text in texts) > 1000


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.txt", "café".encode("latin-1"), "a.txt is not UTF-8"),
        ("a.txt", "cafe".encode("utf-16-le"), "a.txt is binary, or UTF-16"),
        ("a.json", b'[\n"one",\n?]', "a.json:3: not valid JSON"),
        ("a.json", b'["one", 2]', "a.json, item 2: expected a string"),
        pytest.param("a.json", b"[" * 100_000, "too deep", id="deep"),
        ("a.jsonl", b'"one"\n\n{"text": "cut', "a.jsonl:3: not valid JSON"),
        ("a.jsonl", b'{"content": "one"}', 'a.jsonl:1: .* under "text"'),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ConfigError, match=words) as caught:
        read(tmp_path / name)
    assert caught.value.code == "data_load_failed"


def test_a_missing_path_is_not_taken_for_a_hub_name(tmp_path):
    for name in (tmp_path / "absent", "data/absent.jsonl"):
        with pytest.raises(ConfigError, match="There is no corpus at"):
            read(name)
    with pytest.raises(ConfigError, match=r"has no \.txt"):
        read(tmp_path)


def encode(parts):
    yield [*"".join(parts).encode(), 256]


def test_documents_are_packed_into_full_rows():
    rows = pack(["ab", " \n", "", "cdefg", "\ud800h"], encode, 5, 100)
    assert rows.tolist() == [[97, 98, 256, 99, 100], [101, 102, 103, 256, ord("?")]]


def test_packing_reads_no_more_than_it_needs():
    numbers = itertools.count()
    assert pack((str(number) for number in numbers), encode, 4, 2).shape == (2, 4)
    assert next(numbers) == 4


ROWS = np.arange(100, dtype=np.int32)[:, None].repeat(3, axis=1)


def test_the_seed_selects_the_batches():
    batches = draw_batches(ROWS, 2**127, replicas=2, steps=5, batch_size=4)
    assert (batches.shape, batches.dtype) == ((2, 5, 4, 3), np.int64)
    assert (batches == batches[..., :1]).all()
    assert np.array_equal(batches, draw_batches(ROWS, 2**127, 2, 5, 4))
    assert not np.array_equal(batches, draw_batches(ROWS, 2**127 + 1, 2, 5, 4))


def test_no_two_replicas_or_steps_share_a_row_while_the_corpus_lasts():
    assert len(np.unique(draw_batches(ROWS, 0, replicas=4, steps=5, batch_size=5))) == 100


def test_a_short_corpus_repeats_but_never_within_a_step():
    batches = draw_batches(ROWS[:11], 0, replicas=2, steps=30, batch_size=4)
    assert [len(np.unique(batches[:, step])) for step in range(30)] == [8] * 30


def test_a_corpus_too_small_for_one_step_is_the_operators_fault():
    with pytest.raises(ConfigError, match="7 rows, and one step of 2 replicas needs 8"):
        draw_batches(ROWS[:7], 0, replicas=2, steps=1, batch_size=4)
