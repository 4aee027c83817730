"""A second daemon, and a database that is missing, deleted, replaced or restored."""

import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from stepjudge.api.app import create_app
from stepjudge.cli.main import app
from stepjudge.contract.errors import ConfigError
from stepjudge.contract.source import Source
from stepjudge.contract.verdict import Verdict
from stepjudge.store.backup import back_up
from stepjudge.store.database import open_database
from stepjudge.store.history import record_run
from stepjudge.store.models import Miner
from stepjudge.store.sole_daemon import sole_daemon
from stepjudge.store.transactions import Store
from stepjudge.validator import miners
from stepjudge.validator.restores import settle_in
from tests.support import cli
from tests.validator.scripted import code, sqlite_only

postgres_only = pytest.mark.parametrize("new_database", ["postgres"], indirect=True)

HOLDER = """
import sys, sqlalchemy
from stepjudge.store.sole_daemon import sole_daemon
with sole_daemon(sqlalchemy.create_engine(sys.argv[1])):
    print(flush=True)
    input()
"""


def admin(url, *arguments):
    environment = {"STEPJUDGE_DATABASE_URL": url}
    return CliRunner().invoke(app, ["admin", *map(str, arguments)], env=environment)


def restore(backup, url):
    """As the manual says, but into whatever is there."""
    if url.startswith("sqlite"):
        shutil.copyfile(backup, sa.make_url(url).database)
    else:
        target = url.replace("+psycopg", "")
        subprocess.run(["pg_restore", "--clean", "--if-exists", "-d", target, backup], check=True)


@pytest.fixture
def upload(competition):
    competition.miner("ada")
    headers = {"Authorization": f"Bearer {competition.tokens['ada']}"}
    client = TestClient(create_app(competition.store), headers=headers)

    def send(mark):
        reply = client.post("/api/submissions", content=code(mark))
        return reply.status_code, reply.json()["error_code"]

    assert send("first") == (201, None)
    return send


def test_a_daemon_with_another_home_is_refused_until_the_first_is_killed(
    store, database_url, fresh_home, monkeypatch
):
    monkeypatch.setenv("STEPJUDGE_DATABASE_URL", database_url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, database_url], **pipes) as first:
        assert first.stdout.readline()
        second = cli("serve", "--role", "daemon", "--hparams", "tiny")
        first.kill()
    assert second.returncode == 2 and "already running on this database" in second.stderr
    with sole_daemon(store.engine) as still_alone:
        still_alone()


@postgres_only
def test_after_an_outage_a_daemon_takes_its_lock_again_or_gives_way(store):
    locks = "FROM pg_locks WHERE locktype = 'advisory' AND database = "
    locks += "(SELECT oid FROM pg_database WHERE datname = current_database())"

    def cut_off():
        with store.reading() as session:
            ended = session.scalars(sa.text(f"SELECT pg_terminate_backend(pid, 60000) {locks}"))
            assert ended.all() == [True]

    with sole_daemon(store.engine) as still_alone:
        cut_off()
        still_alone()
        cut_off()
        with sole_daemon(store.engine), pytest.raises(ConfigError, match="already running"):
            still_alone()


@sqlite_only
@pytest.mark.parametrize("mishap", ["deleted", "its log deleted", "moved over", "copied over"])
def test_a_file_that_has_gone_refuses_uploads(upload, store, tmp_path, mishap, caplog):
    path, other = Path(store.engine.url.database), tmp_path / "other.db"
    with open_database(f"sqlite:///{other}", tmp_path) as engine:
        Store(engine)
    {
        "deleted": path.unlink,
        "its log deleted": Path(f"{path}-wal").unlink,
        "moved over": lambda: other.replace(path),
        "copied over": lambda: shutil.copyfile(other, path),
    }[mishap]()
    assert upload("second") == upload("third") == (503, "database_failed")
    assert "deleted or replaced" in caplog.text and path.exists() == (mishap != "deleted")
    assert "remove the -wal and -shm files" in caplog.text


def test_a_restore_under_a_running_server_refuses_uploads(upload, store, database_url, tmp_path):
    back_up(store.engine, tmp_path / "backup")
    assert upload("second") == (201, None)
    restore(tmp_path / "backup", database_url)
    assert upload("third") == (503, "database_failed")


@postgres_only
def test_a_database_that_was_emptied_refuses_uploads(upload, store):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE")
    assert upload("second") == (503, "database_failed")


def test_admin_creates_no_database_but_to_add_a_miner(database_url, fresh_home, tmp_path):
    for url in (None, database_url):
        for arguments in (("backup", tmp_path / "backup"), ("held",), ("revoke", "ada")):
            done = admin(url, *arguments)
            assert done.exit_code == 2 and "no stepjudge database" in done.output
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert admin(database_url, "add-miner", "ada").exit_code == 0


def test_a_restore_warns_of_the_tokens_that_it_revives(
    new_database, fresh_home, tmp_path, monkeypatch, caplog
):
    def warnings(url):
        caplog.clear()
        assert admin(url, "held").exit_code == 0
        return caplog.text

    live, restored = new_database(), new_database()
    for arguments in ("add-miner ada", "add-miner bob", f"backup {tmp_path}/copy", "revoke bob"):
        assert admin(live, *arguments.split()).exit_code == 0
    assert warnings(live) == ""
    restore(tmp_path / "copy", restored)
    assert "revived the revoked tokens of bob." in warnings(restored)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("STEPJUDGE_HOME", str(tmp_path / "another machine"))
        assert "These have tokens: ada, bob." in warnings(restored)
    with ExitStack() as stack:
        store = Store(stack.enter_context(open_database(restored, tmp_path)))
        settle_in(stack.enter_context(store.writing()))
    assert "of bob." in (left := warnings(restored)) and "ada" not in left
    admin(restored, "revoke", "bob")
    assert warnings(restored) == ""


def test_names_that_differ_only_in_case_cannot_both_be_added(competition):
    competition.miner("leader")
    with pytest.raises(ConfigError, match="only in case from the miner leader"):
        competition.miner("LEADER")
    # A released database may have both, and each can still be given a new token.
    competition.write(lambda session: session.add(Miner(name="LEADER")))
    competition.miner("LEADER")
    competition.write(miners.revoke, "LEADER")
    assert [row.name for row in competition.rows(Miner) if row.token_hash] == ["leader"]


def test_a_database_without_a_competition_is_not_taken_for_one(database_url, fresh_home, tmp_path):
    """`history` and `run` make one in any state folder."""
    copy = tmp_path / "backup"
    with open_database(database_url, tmp_path) as engine:
        done = admin(database_url, "backup", copy)
        assert done.exit_code == 2 and "is empty" in done.stderr and not copy.exists()
        record_run(engine, Source("train.py", code(1)), "cpu", Verdict())
    for arguments in (f"backup {copy}", "pause", "resume", "held", "miners", "add-miner ada"):
        done = admin(database_url, *arguments.split())
        assert done.exit_code == 0 and "no season has opened" in done.stderr, arguments
        assert "no season" not in done.stdout


def test_a_competitions_database_gets_no_such_note(competition, database_url, tmp_path):
    assert admin(database_url, "backup", tmp_path / "backup").stderr == ""


@postgres_only
def test_a_password_among_the_urls_options_stays_secret(database_url, tmp_path, monkeypatch):
    address = sa.make_url(database_url)
    password = address.password or "sesame"
    address = address._replace(password=None).update_query_dict({"password": password})
    url, calls = address.render_as_string(hide_password=False), []
    for arguments in ("held", "add-miner ada"):
        told = admin(url, *arguments.split()).stderr
        assert address.database in told and "password" not in told
    run = subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **k: calls.append((c, k)) or run(c, **k))
    assert admin(url, "backup", tmp_path / "backup").exit_code == 0
    ((command, options),) = calls
    assert "password=" not in command[-1] and options["env"]["PGPASSWORD"] == password


def test_an_outage_is_logged_without_what_was_being_stored(upload, store, caplog):
    def fail(cursor, statement, parameters, context):
        if statement.startswith("INSERT INTO code"):
            raise store.engine.dialect.loaded_dbapi.OperationalError("The disk is full.")

    sa.event.listen(store.engine, "do_execute", fail)
    assert upload("unpublished") == (503, "database_failed")
    assert "The disk is full." in caplog.text and "unpublished" not in caplog.text
