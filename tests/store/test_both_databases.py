"""What must hold on SQLite and on PostgreSQL alike."""

import json
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from stepjudge.contract.errors import SubmissionError
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Verdict
from stepjudge.static_check.tree_hash import tree_hash
from stepjudge.store.backup import back_up
from stepjudge.store.database import MIGRATIONS, open_database
from stepjudge.store.history import recent_runs, record_run, verdict_of
from stepjudge.store.models import Base, Code, Judging, LocalRun, Season, Submission
from stepjudge.store.transactions import Store
from stepjudge.validator import admin
from stepjudge.validator.crown import reign_of
from tests import support
from tests.support import wait_for
from tests.validator.scripted import ScriptedCompetition, code


def test_the_migrations_build_the_models_tables(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_the_first_releases_history_survives_a_competition(database_url, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "released.db")) as released:
        released.executescript(Path(__file__).with_name("schema-0001.sql").read_text())
        verdicts = [
            json.loads(row[0]) for row in released.execute("SELECT verdict FROM local_runs")
        ]
    source, old = (
        sa.create_engine(url, poolclass=sa.NullPool)
        for url in (f"sqlite:///{tmp_path}/released.db", database_url)
    )
    with source.connect() as reader, old.begin() as writer:
        settings = config.Config(attributes={"connection": writer})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0001")
        for table in (Code.__table__, LocalRun.__table__):
            columns = [column for column in table.columns if column.name != "id"]
            writer.execute(table.insert(), reader.execute(sa.select(*columns)).mappings().all())
    with open_database(database_url, tmp_path) as engine:
        competition = ScriptedCompetition(Store(engine), monkeypatch)
        competition.enter("ada", 10, 10)
        assert competition.ranking() == ["ada"]
        assert [run.verdict for run in recent_runs(engine, 10)] == verdicts[::-1]
        assert len(competition.rows(Code)) == len(verdicts) + 1 == 5


def test_a_file_that_is_stored_already_does_not_spoil_the_transaction(store):
    verdicts = [Verdict(mfu=1), Verdict(error="nul \0")]
    for verdict in verdicts:
        record_run(store.engine, Source("train.py", "print('café')"), "cpu", verdict)
    assert [verdict_of(run) for run in recent_runs(store.engine, 10)] == verdicts[::-1]


def test_writers_with_separate_connections_take_turns(competition, database_url, tmp_path):
    def count(name):
        with open_database(database_url, tmp_path / name) as engine:
            store = Store(engine)
            for _ in range(20):
                with store.writing() as session:
                    session.get(Season, 1).submissions += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, "abcd"))
    assert competition.rows(Season)[0].submissions == 80


def test_a_reader_keeps_its_snapshot_and_blocks_no_writer(competition):
    total = sa.select(sa.func.count(Submission.number))
    with competition.store.reading() as session:
        assert session.scalar(total) == 0
        competition.submit()
        assert session.scalar(total) == 0
    assert len(competition.rows(Submission)) == 1


def test_a_new_sqlite_database_is_served_although_another_command_is_writing(tmp_path):
    with (
        open_database(None, tmp_path) as engine,
        closing(sqlite3.connect(tmp_path / "stepjudge.db", check_same_thread=False)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        (timer := threading.Timer(0.3, other.commit)).start()
        try:
            with Store(engine).reading() as session:
                assert session.scalar(sa.text("PRAGMA journal_mode")) == "wal"
        finally:
            timer.join()


def test_a_backup_taken_while_writing_restores_consistently(competition, new_database, tmp_path):
    stop, entered, copy = threading.Event(), [], tmp_path / "backup"

    def compete():
        while not stop.is_set():
            entered.append(competition.enter("ada", 10, 10))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(compete)
        try:
            wait_for(lambda: len(entered) >= 3 or writer.done())
            before = entered.copy()
            back_up(competition.store.engine, copy)
        finally:
            stop.set()
        writer.result()

    url = f"sqlite:///{copy}"
    if competition.store.engine.dialect.name == "postgresql":
        url = new_database()
        subprocess.run(["pg_restore", "-d", url.replace("+psycopg", ""), copy], check=True)
    with open_database(url, tmp_path) as engine, pytest.MonkeyPatch.context() as patch:
        with Store(engine).reading() as session:
            assert reign_of(session, session.get(Season, 1)).score == 10
        restored = ScriptedCompetition(Store(engine), patch)
        rows, judgings = restored.rows(Submission), restored.rows(Judging)
        assert [row.id for row in rows] == entered[: len(rows)] and len(rows) >= len(before)
        assert restored.overview().total_submissions == len(rows) == len(restored.rows(Code))
        done = sum(judging.state == "done" and not judging.title_match for judging in judgings)
        assert done // 2 == sum(row.status == "finished" for row in rows)
        restored.submit("bob", f"{restored.rows(Code)[0].text}NEW = 1")
        restored.play(*[10] * (2 * len(rows) + 2 - done))
        assert {row.status for row in restored.rows(Submission)} == {"finished"}


def test_a_released_copy_makes_way_for_its_author_and_alike_names_stay(
    database_url, tmp_path, monkeypatch
):
    source, then = Source("train.py", code("mine")), datetime(2020, 1, 1)
    with sa.create_engine(database_url, poolclass=sa.NullPool).begin() as old:
        settings = config.Config(attributes={"connection": old})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0002")
        (schema := sa.MetaData()).reflect(old)

        def insert(table, **values):
            old.execute(schema.tables[table].insert().values(**values))

        insert("code", sha256=source.sha256, text=source.text)
        keys = "an old one", "first Xeon 0.0"
        for number, (key, name) in enumerate(zip(keys, ("leader", "LEADER"), strict=True), 1):
            insert("miners", name=name)
            insert("seasons", key=key, hparams={}, opened_at=then, submissions=1, crown={})
            insert(
                "submissions",
                **dict.fromkeys(("season", "miner_uid"), number),
                **dict.fromkeys(("position", "round", "scored_round", "scored_runs"), 1),
                **dict.fromkeys(("created_at", "updated_at", "queued_at"), then),
                id=str(number),
                code_hash=source.sha256,
                tree_hash=tree_hash(source),
                file_name="train.py",
                strategy={},
                status="failed_evaluation",
            )
        old.execute(schema.tables["seasons"].update().values(hparams=support.settings()))
    with open_database(database_url, tmp_path) as engine:
        competition = ScriptedCompetition(Store(engine), monkeypatch)
        competition.write(admin.rejudge, "2")
        with pytest.raises(SubmissionError, match="another miner"):
            competition.submit("LEADER", source.text)
        assert competition.view(competition.submit("leader", source.text)).spec_version == 2
