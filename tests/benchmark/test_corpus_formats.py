"""The same documents give the same rows, however they are stored and however long they are."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
import tokenizers

from stepjudge.benchmark.assets import prepare_assets
from stepjudge.benchmark.corpus import documents, pack
from stepjudge.benchmark.tokenizer import Tokenizer, load_tokenizer
from stepjudge.contract.errors import ConfigError
from stepjudge.hparams.file import load_hparams
from tests.support import ROOT, cli, hparams, settings

TEXTS = [
    '"Quoted", she said.',
    "Two\nlines,\tand a tab.",
    "NA",
    "007",
    " 中文 café ",
    "x" * 200_000,
]
PROSE = "".join(documents("python-docs", "train"))
ENGLISH = load_tokenizer(ROOT / "tokenizers/english-2k")
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


def save(path, texts, column="text", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pyarrow.table({"id": range(len(texts)), column: pyarrow.array(texts, pyarrow.string())})
    kind, _, compression = path.name.partition(".")[2].partition(".")
    text = io.StringIO()
    if kind == "parquet":
        return pyarrow.parquet.write_table(table, path)
    if kind == "feather":
        return pyarrow.feather.write_feather(table, path)
    if kind == "arrow":
        with pyarrow.ipc.new_stream(path, table.schema) as stream:
            return stream.write(table)
    if kind in ("csv", "tsv"):
        writer = csv.writer(text, delimiter="," if kind == "csv" else "\t")
        writer.writerows([("id", column), *enumerate(texts)])
    elif kind == "json":
        json.dump(table.to_pylist(), text, indent=1)
    elif kind == "jsonl":
        text.writelines(f"{json.dumps(record)}\n" for record in table.to_pylist())
    else:
        text.writelines(texts)
    return path.write_bytes(COMPRESSORS.get(compression, bytes)(text.getvalue().encode(encoding)))


def read(path, column="text", split="train"):
    return list(documents(str(path), split, column))


KINDS = ["parquet", "feather", "arrow", "csv", "tsv", "json", "jsonl", "csv.gz", "json.gz"]


@pytest.mark.parametrize("kind", [*KINDS, *(f"jsonl.{suffix}" for suffix in COMPRESSORS)])
def test_every_format_gives_the_same_documents_from_any_column(tmp_path, kind):
    save(file := tmp_path / f"a.{kind}", [*TEXTS, None], "body")
    assert read(file, "body") == read(tmp_path, "body") == [*TEXTS, ""]
    with pytest.raises(ConfigError, match=r"benchmark_dataset_column .*'id', 'body'"):
        read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl.gz"])
def test_a_spreadsheets_encodings(tmp_path, kind, encoding):
    save(file := tmp_path / f"a.{kind}", TEXTS, encoding=encoding)
    assert read(file) == TEXTS


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.csv", b"id,text\n1,one\n2,two, and more\n", "a.csv:3: the header has 2 fields"),
        ("a.tsv", b'id\ttext\n1\t"One," she said\n', "a.tsv:2: .* in quotes"),
        ("a.csv", b'id,text\n1,"never closed\n', "a.csv:2: unexpected end"),
        ("a.json", b'["one" "two"]', "a.json:1: not valid JSON"),
        ("a.json", b'["one",\n"two"', "a.json:2: not valid JSON"),
        ("a.json", b'["one"]\n["two"]', "a.json:2: not valid JSON"),
        pytest.param(
            "a.json", b"[" + b'"%b",\n' % (b"a" * 999) * 3000 + b"?]", "a.json:3001:", id="late"
        ),
        ("a.jsonl.gz", gzip.compress(b'"one"\n' * 99, mtime=0)[:-9], "Can't read the corpus"),
        *((f"a.jsonl.{suffix}", b'"not compressed"\n', "Can't read") for suffix in COMPRESSORS),
        ("a.parquet", b"PAR1", "Can't read the corpus"),
        ("a.arrow", b"", "Can't read the corpus"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ConfigError, match=words):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json", "a.jsonl"])
def test_an_empty_file_is_not_ready(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ConfigError, match=f"{name} packs into 0 rows"):
        prepare_assets(hparams(benchmark_dataset_name=str(tmp_path / name)), tmp_path)


def test_a_link_into_the_hubs_cache_is_read_by_its_own_name(tmp_path):
    save(tmp_path / "a.jsonl", TEXTS)
    (tmp_path / "train.jsonl").symlink_to((tmp_path / "a.jsonl").rename(tmp_path / "0f3a"))
    (tmp_path / "h.json").write_text(json.dumps(settings(benchmark_dataset_name="train.jsonl")))
    assert read(load_hparams(str(tmp_path / "h.json")).benchmark_dataset_name) == TEXTS


def test_the_column_is_part_of_what_the_rows_are_made_from(tmp_path):
    (file := tmp_path / "a.json").write_text(json.dumps([{"text": PROSE[:9999], "b": PROSE[1:]}]))
    first, second = (
        prepare_assets(
            hparams(benchmark_dataset_name=str(file), benchmark_dataset_column=column), tmp_path
        )
        for column in ("text", "b")
    )
    assert len(first.rows()) < len(second.rows())


def test_a_folder_is_read_by_split_and_setup_says_how(tmp_path):
    folder = tmp_path / "clone"
    for name in ("train-0.jsonl.gz", "train-1.parquet", "train-2.parquet", "test-0.parquet"):
        save(folder / "data" / name, [PROSE if "1" in name else name])
    others = {"README.md": "A card.", ".gitattributes": "", "load.py": "", "a.csv": "file,year"}
    for name, text in (others | {"dataset_infos.json": "{}", "data/README.md": "More."}).items():
        (folder / name).write_text(text)
    values = settings(benchmark_dataset_name="clone", benchmark_data_samples=50)
    (tmp_path / "h.json").write_text(json.dumps(values))

    said = json.loads(cli("setup", "--hparams", tmp_path / "h.json", "--json").stdout)
    assert said["read"] == [f"{folder}/data/train-{name}" for name in ("0.jsonl.gz", "1.parquet")]
    assert {*said["read"], *said["left_out"]} == {str(f) for f in folder.rglob("*") if f.is_file()}
    rows = pack(["train-0.jsonl.gz", PROSE], ENGLISH.encode, 16, 50)
    assert np.array_equal(np.load(f"{said['folder']}/rows.npy"), rows)
    shown = cli("setup", "--hparams", tmp_path / "h.json").stdout
    assert f"Read {folder}/data/train-1.parquet\n" in shown
    assert f"Left out {folder}/data/test-0.parquet: it is not of split train\n" in shown
    assert f'Left out {folder}/a.csv: it has no column "text"\n' in shown
    assert read(folder, split="test") == ["test-0.parquet"]


def test_a_card_chooses_the_files(tmp_path):
    for name in ("full/1/a.parquet", "sample/a.parquet", "held/a.parquet"):
        save(tmp_path / name, [name])
    splits = [{"split": "train", "path": "full/*/*"}, {"split": "unseen", "path": ["held/**"]}]
    configs = [{"config_name": "sample", "data_files": "sample/*"}]

    def card(*more):
        (tmp_path / "README.md").write_text(f"---\nconfigs: {json.dumps([*configs, *more])}\n---\n")

    card()
    assert read(tmp_path) == ["sample/a.parquet"]
    card({"config_name": "default", "data_files": splits})
    assert read(tmp_path) + read(tmp_path, split="unseen") == ["full/1/a.parquet", "held/a.parquet"]
    with pytest.raises(ConfigError, match="no file of split 'test'"):
        read(tmp_path, split="test")
    card({"config_name": "full", "data_files": splits})
    with pytest.raises(ConfigError, match="several subsets: sample, full"):
        read(tmp_path)


def test_what_datasets_saves(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / split / "data-00000-of-00001.arrow", [split])
        for name in ("state.json", "dataset_info.json", "../dataset_dict.json"):
            (tmp_path / split / name).write_text("{}")
    assert read(tmp_path) == ["train"]
    with pytest.raises(ConfigError, match="no file of split 'validation'"):
        read(tmp_path, split="validation")


def test_a_readme_or_a_note_never_stands_in_for_the_data(tmp_path):
    (tmp_path / "README.md").write_text("A card.")
    (tmp_path / "data.xlsx").write_bytes(b"PK")
    with pytest.raises(ConfigError, match="files with data"):
        read(tmp_path)
    (tmp_path / "a-note.txt").write_text("A note.")
    save(tmp_path / "data.csv", TEXTS, "body")
    with pytest.raises(ConfigError, match='no column "text"'):
        read(tmp_path)


def sentencepiece():
    """It marks the start of a text, and has no words to keep its merges apart."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    marks = tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")
    backend.normalizer = tokenizers.normalizers.Sequence([*marks])
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=500, special_tokens=["?"])
    backend.train_from_iterator(PROSE[:30_000].splitlines(), trainer)
    return Tokenizer(backend, [0])


@pytest.mark.parametrize(("make", "spaces"), [(lambda: ENGLISH, 70_001), (sentencepiece, 300)])
def test_a_long_document_gets_the_tokens_of_the_whole(make, spaces):
    tokenizer, unspaced = make(), "".join(random.Random(0).choices("中文é😄th", k=140_000))
    text = PROSE[:200_000] + unspaced + " " * spaces + "end"
    whole = tokenizer.backend.encode(text, add_special_tokens=False).ids + tokenizer.separator
    for parts in ([text], [text[:7], text[7:100_000], "", text[100_000:]]):
        assert [token for some in tokenizer.encode(parts) for token in some] == whole


def test_a_long_line_is_one_document(tmp_path):
    line = "word " * 700_000
    (tmp_path / "a.txt").write_text(f"{line}\nnext")
    lengths = pack(read(tmp_path / "a.txt"), lambda parts: [[len("".join(parts))]], 1, 9)
    assert lengths.tolist() == [[len(line) + 1], [4]]
