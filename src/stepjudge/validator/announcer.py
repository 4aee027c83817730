"""Telling of the trail's events, in the daemon's log and at the webhook.

They are read back from the database. So only what has committed is told, whichever process did it,
and no transaction waits for a listener. A bookmark for each listener outlasts a restart.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from stepjudge.contract.errors import Failure
from stepjudge.logs import log_event
from stepjudge.store.models import Bookmark, Event
from stepjudge.store.transactions import Store
from stepjudge.validator.webhook import Webhook

_POLL_SECONDS = 1.0
_BATCH = 200
_WARNINGS = ("host_fault", "host_out", "host_offline", "held")


class Follower:
    """`tell` says whether it is done with an event. If not, it gets that one again."""

    def __init__(self, store: Store, name: str, tell: Callable[[Event], bool]) -> None:
        self._store, self._name, self._tell = store, name, tell
        with store.reading() as session:
            bookmark = session.get(Bookmark, name)
            self._seen = self._saved = bookmark.event if bookmark else 0

    def catch_up(self) -> None:
        """Writers take turns, so events commit in the order of their ids."""
        with suppress(SQLAlchemyError, Failure):  # The next call makes up for it.
            try:
                while events := self._unseen():
                    for event in events:
                        if not self._tell(event):
                            return
                        self._seen = event.id
            finally:
                self._save()

    def _unseen(self) -> list[Event]:
        with self._store.reading() as session:
            later = sa.select(Event).where(Event.id > self._seen).order_by(Event.id)
            return list(session.scalars(later.limit(_BATCH)))

    def _save(self) -> None:
        if self._seen != self._saved:
            with self._store.writing() as session:
                session.merge(Bookmark(reader=self._name, event=self._seen))
            self._saved = self._seen


def followers(store: Store, webhook: Webhook | None) -> list[Follower]:
    """The log's comes first. A new webhook starts at the present, and not with the history."""
    with store.writing() as session:
        bookmark = session.get(Bookmark, "webhook")
        if webhook and not bookmark:
            latest = session.scalar(sa.select(sa.func.max(Event.id))) or 0
            session.add(Bookmark(reader="webhook", event=latest))
        elif bookmark and not webhook:
            session.delete(bookmark)
    listeners = {"log": _log} | ({"webhook": webhook.tell} if webhook else {})
    return [Follower(store, name, tell) for name, tell in listeners.items()]


@contextmanager
def announcing(store: Store, webhook: Webhook | None) -> Iterator[None]:
    stop = threading.Event()

    def follow(follower: Follower) -> None:
        while not stop.wait(_POLL_SECONDS):
            follower.catch_up()
        follower.catch_up()

    threads = [
        threading.Thread(target=follow, args=[follower], daemon=True)
        for follower in followers(store, webhook)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(_POLL_SECONDS)  # What is left is told after the next start.


def _log(event: Event) -> bool:
    if event.kind != "upload":  # The API logs those, since it may be running with no daemon.
        level = logging.WARNING if event.kind in _WARNINGS else logging.INFO
        at = event.at.isoformat()
        log_event(event.kind, event.subject, event.details, level, id=event.id, at=at)
    return True
