"""The reigns and title matches of schema 0002, as they are migrated on both databases."""

from datetime import datetime

import pytest
import sqlalchemy as sa
from alembic import command, config

from stepjudge.contract.source import Source
from stepjudge.store.database import MIGRATIONS, open_database
from stepjudge.store.models import Reign, TitleMatch
from stepjudge.store.transactions import Store
from stepjudge.validator import admin
from tests import support
from tests.validator.scripted import ScriptedCompetition, code

THEN = datetime(2020, 1, 1)
SCORES = {"ada": 50, "bob": 52, "slower": 53, "too-close": 53, "held": 55}
MATCHES = [(2, 1, 41, 40), (3, 2, 39, 40), (4, 2, 40.1, 40), (5, 2, 43, 40)]


def write_schema_0002(old):
    settings = config.Config(attributes={"connection": old})
    settings.set_main_option("script_location", str(MIGRATIONS))
    command.upgrade(settings, "0002")
    (schema := sa.MetaData()).reflect(old)

    def insert(table, **values):
        old.execute(schema.tables[table].insert().values(**values))

    reigns = [
        {"number": number, "score": score, "since": since, "gain": gain, "threshold": 0.01}
        for number, score, since, gain in [
            (1, 50, "2020-01-01T00:00:00Z", 0),
            (2, 52, "2020-01-02T00:00:00Z", 0.04),
        ]
    ]
    season = {"key": "first Xeon 0.0", "hparams": support.settings(), "opened_at": THEN}
    insert("seasons", **season, submissions=len(SCORES), crown={"reigns": reigns, "contest": None})
    insert("hosts", address="this machine", state="idle", facts={})
    for number, (name, score) in enumerate(SCORES.items(), 1):
        source = Source(f"{name}.py", code(name))
        insert("code", sha256=source.sha256, text=source.text)
        insert("miners", name=name)
        insert(
            "submissions",
            **dict.fromkeys(("position", "miner_uid"), number),
            **dict.fromkeys(("season", "round", "scored_round", "scored_runs"), 1),
            **dict.fromkeys(("created_at", "updated_at", "queued_at"), THEN),
            **({"held": "Odd."} if name == "held" else {"ranked_score": score}),
            id=str(number),
            code_hash=source.sha256,
            file_name=source.name,
            strategy={"dp_size": 1},
            status="finished",
            score=score,
        )
    for match in MATCHES:
        columns = "challenger", "holder", "challenger_score", "holder_score"
        ones = dict.fromkeys(("challenger_round", "holder_round", "host"), 1)
        insert("duels", **dict(zip(columns, match, strict=True)), **ones, queued_at=THEN)


@pytest.fixture
def migrated(database_url, tmp_path, monkeypatch):
    with sa.create_engine(database_url, poolclass=sa.NullPool).begin() as old:
        write_schema_0002(old)
    with open_database(database_url, tmp_path) as engine:
        yield ScriptedCompetition(Store(engine), monkeypatch)


def test_each_reign_and_each_match_is_stored_as_it_ended(migrated):
    assert migrated.idle()
    reigns = [(r.submission, r.since.day, r.until and r.until.day) for r in migrated.rows(Reign)]
    assert reigns == [(1, 1, 2), (2, 2, None)]
    matches = migrated.rows(TitleMatch)
    assert [match.stage for match in matches] == ["won", "lost", "lost", "pairs"]
    assert [match.gain for match in matches] == pytest.approx([0.025, -0.025, 0.0025, 0.075])
    stages = [migrated.view(identity).title_match.stage for identity in "2345"]
    assert stages == ["won", "lost", "lost", "interrupted"]


def test_a_file_that_had_won_and_was_held_can_still_take_the_crown(migrated):
    migrated.write(admin.release, "5")
    assert migrated.overview().crown.miner_hotkey == "bob"
    assert migrated.idle() and migrated.overview().crown.miner_hotkey == "held"
