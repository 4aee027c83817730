"""What a release stored, served as that release served it. Fields may be added, and no more."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config
from fastapi.testclient import TestClient

from stepjudge.api.app import create_app
from stepjudge.store.database import MIGRATIONS, open_database
from stepjudge.store.models import Reign
from stepjudge.store.transactions import Store
from stepjudge.validator import claims, queue
from stepjudge.validator.standings import current_season, update_crown
from tests.support import cli
from tests.validator.scripted import scored

RELEASED = json.loads(Path(__file__).with_name("schema-0002.json").read_text())
NOW = datetime.fromisoformat(RELEASED["now"])


@pytest.fixture
def released(fresh_home, database_url, monkeypatch):
    on_sqlite = database_url.startswith("sqlite")
    fresh_home.mkdir()
    with closing(sqlite3.connect(fresh_home / "stepjudge.db")) as connection:
        connection.executescript(Path(__file__).with_name("schema-0002.sql").read_text())
    if not on_sqlite:
        copy_rows(f"sqlite:///{fresh_home}/stepjudge.db", database_url)
        monkeypatch.setenv("STEPJUDGE_DATABASE_URL", database_url)
    monkeypatch.setattr("stepjudge.api.routes.utc_now", lambda: NOW)
    with open_database(None, fresh_home) as engine:
        yield Store(engine)


def copy_rows(*urls):
    """From SQLite to PostgreSQL, at the released schema."""
    source, target = (sa.create_engine(url, poolclass=sa.NullPool) for url in urls)
    with source.connect() as reader, target.begin() as writer:
        settings = config.Config(attributes={"connection": writer})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0002")
        (schema := sa.MetaData()).reflect(reader, only=lambda name, _: name != "alembic_version")
        for table in schema.sorted_tables:
            for row in reader.execute(table.select()).mappings():
                writer.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
            if (key := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, key.name)
                writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(key))))


def known_part(found, old):
    if isinstance(found, dict) and isinstance(old, dict):
        return {key: known_part(found[key], old[key]) for key in old if key in found}
    if isinstance(found, list) and isinstance(old, list) and len(found) == len(old):
        return list(map(known_part, found, old))
    return found


def assert_same_answers(store):
    client = TestClient(create_app(store))
    for old in RELEASED["answers"]:
        headers = {"Authorization": f"Bearer {old['token']}"} if old["token"] else {}
        response = client.get(old["path"], headers=headers)
        assert response.status_code == old["status"], old["path"]
        assert known_part(response.json(), old["body"]) == old["body"], old["path"]


def test_the_board_the_history_the_crown_and_every_submission_are_the_same(released):
    assert_same_answers(released)
    history = json.loads(cli("history", "--json").stdout)
    assert known_part(history, RELEASED["history"]) == RELEASED["history"]


def test_the_past_reigns_are_recorded_and_a_restart_changes_none(released):
    with released.writing() as session:
        update_crown(session, current_season(session), NOW)
        reigns = session.scalars(sa.select(Reign).order_by(Reign.id)).all()
    assert [(r.season, r.submission, r.score) for r in reigns] == [
        (1, 1, 30),
        (2, 2, 50),
        (2, 3, 52),
    ]
    assert [r.until for r in reigns] == [None, reigns[2].since, None]
    assert_same_answers(released)


def test_every_entry_has_a_page_and_an_old_win_is_shown_as_one(released):
    client = TestClient(create_app(released))
    assert "holds the crown" in client.get("/").text
    for entry in client.get("/api/stats/recent").json():
        assert client.get(f"/submissions/{entry['submission_id']}").status_code == 200
    holder = client.get("/api/crowns").json()[-1]["submission_id"]
    assert client.get(f"/api/submissions/{holder}").json()["title_match"]["stage"] == "won"


def test_a_title_match_that_was_half_played_goes_on(released):
    client = TestClient(create_app(released))
    challenger = client.get("/api/stats/overview").json()["challenger_id"]
    for mfu in (45, 40, *[40, 45, 45, 40] * 3):
        with released.writing() as session:
            work = claims.claim(session, current_season(session).number, 1, NOW)
            queue.report(session, work.judging, scored(45 if work.mode == "audit" else mfu), NOW)
        if work.mode == "audit":
            break
    assert client.get("/leaderboard").json()[0]["submission_id"] == challenger


def test_an_old_season_is_still_published_with_the_weights_and_rows_that_it_had(released):
    benchmark = TestClient(create_app(released)).get("/api/benchmark?season=1").json()
    assert benchmark["benchmark_model_init"] == "plain"
    assert benchmark["benchmark_relabel_rows"] is False
