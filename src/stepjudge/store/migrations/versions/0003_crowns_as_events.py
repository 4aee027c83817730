"""Reigns as records, title matches with an audit, miners' turns and the trail of events."""

import secrets
from datetime import UTC, datetime
from itertools import pairwise, zip_longest
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _required(name: str, *kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, **options)


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())


def upgrade() -> None:
    _add_reigns()
    _record_past_reigns()
    _record_past_results()
    op.drop_column("seasons", "crown")
    _add_turns()
    _add_authorship()
    _add_moves()
    _add_origin()
    _add_events()
    _add_bookmarks()
    _add_pauses()


def _add_reigns() -> None:
    op.create_table(
        "reigns",
        sa.Column("id", sa.Integer, primary_key=True),
        _required("season", sa.Integer, sa.ForeignKey("seasons.number")),
        _required("submission", sa.Integer, sa.ForeignKey("submissions.number")),
        sa.Column("duel", sa.Integer, sa.ForeignKey("duels.id")),
        _required("score", sa.Double),
        _required("gain", sa.Double),
        _required("threshold", sa.Double),
        _required("since", sa.DateTime),
        sa.Column("until", sa.DateTime),
        _required("began_by", sa.String(20)),
        sa.Column("ended_by", sa.String(20)),
    )
    op.create_index("ix_reigns_season_until", "reigns", ["season", "until"])
    op.add_column("seasons", sa.Column("challenger", sa.Integer))
    op.add_column("submissions", _required("may_challenge", sa.Boolean, server_default=sa.false()))
    op.add_column("submissions", sa.Column("released", sa.Text))
    op.create_index(
        "ix_submissions_season_may_challenge", "submissions", ["season", "may_challenge"]
    )
    op.add_column("duels", _required("stage", sa.String(20), server_default="pairs"))
    op.add_column("duels", sa.Column("draw", sa.Integer))
    op.add_column("duels", sa.Column("gain", sa.Double))
    op.add_column("judgings", _required("audit", sa.Boolean, server_default=sa.false()))


def _record_past_reigns() -> None:
    """Each season had its reigns, and the title match that was due, as one JSON value."""
    run = op.get_bind().execute
    seasons, submissions, reigns = map(_table, ("seasons", "submissions", "reigns"))
    for season, crown in run(sa.select(seasons.c.number, seasons.c.crown)).all():
        past = crown.get("reigns", [])
        for reign, heir in zip_longest(past, past[1:]):
            figures = {name: reign[name] for name in ("score", "gain", "threshold")}
            end = {"until": _time(heir["since"]), "ended_by": "beaten"} if heir else {}
            start = {"since": _time(reign["since"]), "began_by": "score"}
            run(
                reigns.insert().values(
                    season=season, submission=reign["number"], **figures, **start, **end
                )
            )
        own = submissions.update().filter_by(season=season).where(submissions.c.score.is_not(None))
        # What was held or disqualified has not been measured against the holder yet.
        run(own.where(submissions.c.ranked_score.is_(None)).values(may_challenge=True))
        if contest := crown.get("contest"):
            run(seasons.update().filter_by(number=season).values(challenger=contest[0]))
            run(own.where(submissions.c.number >= contest[0]).values(may_challenge=True))


def _record_past_results() -> None:
    """A title match had its two scores stored, and only the reigns tell who won.

    They don't if either file has been barred or rejudged since. Then a match that the challenger
    led is left open, so that it goes on if the two meet again.
    """
    run = op.get_bind().execute
    seasons, submissions, duels = map(_table, ("seasons", "submissions", "duels"))
    handovers = {
        (reign["number"], heir["number"])
        for crown in run(sa.select(seasons.c.crown)).scalars()
        for reign, heir in pairwise(crown.get("reigns", []))
    }
    ranked = sa.select(submissions.c.number, submissions.c.scored_round)
    standing = set(map(tuple, run(ranked.where(submissions.c.ranked_score.is_not(None)))))
    for duel in run(sa.select(duels).where(duels.c.challenger_score.is_not(None))).all():
        own, other = duel.challenger_score, duel.holder_score
        if own <= other:
            stage = "lost"
        elif {
            (duel.challenger, duel.challenger_round),
            (duel.holder, duel.holder_round),
        } - standing:
            stage = "pairs"
        else:
            stage = "won" if (duel.holder, duel.challenger) in handovers else "lost"
        gain = own / other - 1 if own and other else None
        run(duels.update().filter_by(id=duel.id).values(stage=stage, gain=gain))


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)


def _add_authorship() -> None:
    op.add_column("submissions", sa.Column("syntax_hash", sa.String(64)))
    op.create_index("ix_submissions_syntax_hash", "submissions", ["syntax_hash"])
    op.execute(
        "UPDATE submissions SET syntax_hash = (SELECT max(twin.tree_hash) FROM submissions AS twin"
        " WHERE twin.code_hash = submissions.code_hash)"
    )
    # A copy from an earlier season keeps its score, but no longer stands in its author's way.
    op.execute(
        "UPDATE submissions SET tree_hash = NULL WHERE miner_uid != (SELECT twin.miner_uid"
        " FROM submissions AS twin WHERE twin.syntax_hash = submissions.syntax_hash"
        " ORDER BY twin.number LIMIT 1)"
    )


def _add_moves() -> None:
    op.create_table(
        "moves",
        sa.Column("submission", sa.Integer, sa.ForeignKey("submissions.number"), primary_key=True),
        sa.Column("season", sa.Integer, sa.ForeignKey("seasons.number"), primary_key=True),
        _required("at", sa.DateTime),
        sa.Column("result", sa.JSON),
    )


def _add_origin() -> None:
    op.create_table(
        "origin", sa.Column("id", sa.Integer, primary_key=True), _required("place", sa.Text)
    )
    if op.get_bind().dialect.name == "sqlite":  # It tells this file from one copied over it.
        op.execute(f"PRAGMA user_version = {1 + secrets.randbits(30)}")


def _add_turns() -> None:
    """What waits keeps its order, all in one turn."""
    for table in ("miners", "submissions"):
        op.add_column(table, _required("turn", sa.Integer, server_default="0"))


def _add_bookmarks() -> None:
    op.create_table(
        "bookmarks",
        sa.Column("reader", sa.String(20), primary_key=True),
        _required("event", sa.Integer),
    )
    for column in ("kind", "subject"):
        op.create_index(f"ix_events_{column}", "events", [column])


def _add_pauses() -> None:
    op.create_table(
        "pauses",
        sa.Column("id", sa.Integer, primary_key=True),
        _required("since", sa.DateTime),
        _required("reason", sa.Text),
        _required("uploads", sa.Boolean),
    )


def _add_events() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        _required("at", sa.DateTime),
        _required("kind", sa.String(40)),
        _required("subject", sa.Text),
        _required("details", sa.JSON),
    )
