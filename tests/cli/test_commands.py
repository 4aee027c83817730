import codecs
import json
import os
import re
import sqlite3
import sys
import tomllib
from contextlib import closing

import pytest

from stepjudge.judge.release import release_hash
from tests.support import ROOT, STARTERS, cli, settings

CLEAN = (STARTERS / "train_ddp.py").read_text() + '\nassert "é" == "\\xe9"\n'
SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "coding line": f"# -*- coding: latin-1 -*-\n{CLEAN}".encode("latin-1"),
    "all": f"# coding: utf-8\n{CLEAN}".replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", SAVED)
def test_check_passes_a_file_however_it_was_saved(form, tmp_path):
    (tmp_path / "train.py").write_bytes(SAVED[form])
    done = cli("check", tmp_path / "train.py", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["success"], done.stderr) == (0, True, "")
    assert report["diagnostics"]["strategy"]["dp_size"] == 4


def test_a_file_from_windows_gets_the_clean_ones_verdict_from_either_entry(tmp_path):
    (tmp_path / "clean.py").write_text(CLEAN)
    (tmp_path / "saved.py").write_bytes(SAVED["all"])
    options = ("--hparams", "tiny", "--json")
    script = STARTERS / "simulate_validator.py"
    clean = cli("run", tmp_path / "clean.py", *options)
    saved = cli(script, "saved.py", *options, program=sys.executable, cwd=tmp_path)
    assert (clean.returncode, saved.returncode) == (0, 0), clean.stdout + saved.stdout
    first, second = (json.loads(done.stdout) for done in (clean, saved))
    assert first["diagnostics"]["checks"] == second["diagnostics"]["checks"] != []

    number = re.search(r"Stored as run (\d+)", saved.stderr)[1]
    stored = json.loads(cli("history", number, "--json").stdout)
    assert (stored["file"], stored["hparams"], stored["verdict"]) == ("saved.py", "tiny", second)


def test_simulate_validator_passes_on_options_and_the_exit_code():
    script = STARTERS / "simulate_validator.py"
    done = cli(script, STARTERS / "train_pp.py", "--num-gpus", 2, program=sys.executable)
    assert done.returncode == 1
    assert "the benchmark has 2 ranks" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--help"], "history"),
        (["check", STARTERS / "train_pp.py"], "It declares dp 1 × tp 1 × pp 4."),
        (["check", STARTERS / "train.py", "--num-gpus", 1], "train.py passes"),
    ],
)
def test_quick_commands_import_nothing_heavy(arguments, words):
    done = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.M))
    assert done.returncode == 0
    assert words in done.stdout
    assert "stepjudge" in imported
    assert not imported & {"torch", "transformers", "numpy", "sqlalchemy"}


def test_examples_copies_the_starters_and_spares_a_changed_one(tmp_path):
    folder = tmp_path / "new" / "folder"
    starters = {path.name: path.read_text() for path in STARTERS.glob("train*.py")}
    done = cli("examples", folder)
    assert done.stdout.splitlines() == [str(folder / name) for name in sorted(starters)]
    assert {path.name: path.read_text() for path in folder.iterdir()} == starters

    (folder / "train_pp.py").write_text("mine")
    (folder / "train.py").unlink()
    again = cli("examples", folder)
    assert (again.returncode, again.stderr.count("Left")) == (0, 1)
    kept = starters | {"train_pp.py": "mine"}
    assert {path.name: path.read_text() for path in folder.iterdir()} == kept


def test_examples_into_a_file_is_a_usage_error(tmp_path):
    (tmp_path / "file").touch()
    done = cli("examples", tmp_path / "file")
    assert done.returncode == 2
    assert done.stderr == f"invalid_option: Can't write to {tmp_path / 'file'}: File exists.\n"


@pytest.fixture
def database(fresh_home):
    """Four real runs."""
    fresh_home.mkdir()
    with closing(sqlite3.connect(fresh_home / "stepjudge.db")) as connection:
        connection.executescript((ROOT / "tests/store/schema-0001.sql").read_text())
    return fresh_home / "stepjudge.db"


def test_an_empty_history_says_so(fresh_home):
    assert cli("history").stdout.startswith("No runs yet.")
    assert json.loads(cli("history", "--json").stdout) == {"runs": []}


def test_history_lists_the_newest_first(database):
    rows = re.findall(r"^ *(\d) .* (\w+\.py) .* (\S+) *$", cli("history").stdout, re.M)
    assert rows[:3] == [
        ("4", "network.py", "policy_violation"),
        ("3", "crash.py", "warmup_failed"),
        ("2", "lazy.py", "weight_mismatch"),
    ]
    assert re.fullmatch(r"1 train\.py \d+\.\d\d%", " ".join(rows[3]))
    runs = json.loads(cli("history", "--limit", 2, "--json").stdout)["runs"]
    assert [run["id"] for run in runs] == [4, 3]


def test_history_shows_one_runs_verdict(database):
    done = cli("history", 2)
    assert done.returncode == 0
    assert re.search(r"update .* FAIL", done.stdout)
    assert "REJECTED lazy.py: weight_mismatch" in done.stdout
    absent = cli("history", 5, "--json")
    assert (absent.returncode, json.loads(absent.stdout)["error"]) == (2, "There is no run 5.")


def test_the_hparams_can_name_another_database(database, tmp_path):
    storage = {"database_url": f"sqlite:///{tmp_path}/mine.db"}
    (tmp_path / "mine.json").write_text(json.dumps(settings(storage=storage)))
    assert cli("run", STARTERS / "train.py", "--hparams", tmp_path / "mine.json").returncode == 1
    done = cli("history", "--hparams", tmp_path / "mine.json", "--json")
    assert [run["file"] for run in json.loads(done.stdout)["runs"]] == ["train.py"]


def test_a_corrupt_database_is_the_hosts_fault_and_costs_no_verdict(database):
    database.write_bytes(b"x" * 4096)
    run, history = cli("run", STARTERS / "train.py"), cli("history")
    assert (run.returncode, history.returncode) == (3, 3)
    assert "REJECTED train.py" in run.stdout
    assert "was not stored" in run.stderr
    (line,) = history.stderr.splitlines()
    assert str(database) in line


def test_setup_tokenizes_once_from_either_entry(fresh_home):
    first = cli("setup", "--hparams", "tiny")
    assert re.match(r"Ready: [\d,]+ rows of 16 tokens", first.stdout), first.stderr
    (manifest,) = fresh_home.glob("assets/*/manifest.json")
    written = manifest.stat().st_mtime_ns
    second = cli(STARTERS / "setup_benchmark.py", "--hparams", "tiny", program=sys.executable)
    assert (second.stdout, manifest.stat().st_mtime_ns) == (first.stdout, written)


def test_the_version_names_the_release_and_the_code_that_judges():
    done = cli("--version")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (done.returncode, done.stdout) == (
        0,
        f"stepjudge {project['version']} ({release_hash()})\n",
    )
