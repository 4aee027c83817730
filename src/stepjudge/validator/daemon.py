"""The scoring daemon: the only owner of the queue. It keeps a dispatcher going for each host."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.orm import Session

from stepjudge.contract.errors import Failure
from stepjudge.fleet.evaluators.base import Evaluator
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.stopping import raise_if_interrupted
from stepjudge.store.models import Season, utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator import queue
from stepjudge.validator.hosts import roster
from stepjudge.validator.hosts.dispatcher import Dispatcher, SeasonContext
from stepjudge.validator.hosts.fitness import Standard, known_file, with_peak
from stepjudge.validator.hosts.opening import find_standard
from stepjudge.validator.restores import settle_in
from stepjudge.validator.seasons import open_season
from stepjudge.validator.standings import HEARTBEAT_SECONDS

log = logging.getLogger("stepjudge")
_ROLL_CALL_SECONDS = 2


def _on_link_of(standard: Standard, hparams: Hparams) -> Hparams:
    """If the first host fell back to a shaped link, all hosts judge on that one."""
    link = Link.parse(str(standard.link))
    if str(link) != hparams.link:
        log.warning(
            "The host can't give %s. `stepjudge doctor` there says why. Once a remote host is "
            "mended, change `notes` in the hparams to have it asked again.",
            hparams.link,
        )
    if link.kind in ("shaped", "pcie") and hparams.ranks > 1:
        log.warning(
            "On %s the ranks share a sandbox, so a file can bypass the link and raise its score. "
            "isolated:RATE prevents that.",
            link,
        )
    return hparams.model_copy(update={"link": str(link)})


def _with_doubt_of_peak(session: Session, standard: Standard, hparams: Hparams) -> Standard:
    """The database keeps a peak for good, and the doubt goes with it."""
    earlier = [found for found in session.scalars(sa.select(Season.standard)) if found]
    doubtful = standard.peak_doubtful or any(
        found.get("peak_doubtful") and found["peak_tflops"] == standard.peak_tflops
        for found in earlier
    )
    if doubtful and not hparams.mfu.cpu_peak_tflops:
        log.warning(
            "The season's peak of %.3g TFLOP/s for each rank was measured on a busy machine, so "
            "every MFU may be too high. To open a season with a better one, delete "
            "STEPJUDGE_HOME/peaks on an idle host, and set mfu.cpu_peak_tflops to the "
            "diagnostics.peak_tflops of a `stepjudge run --json` there.",
            standard.peak_tflops,
        )
    return standard.model_copy(update={"peak_doubtful": doubtful})


class Daemon:
    def __init__(
        self,
        store: Store,
        hparams: Hparams,
        sandbox: str,
        evaluator: Evaluator,
        urls: Sequence[str] = (),
        still_alone: Callable[[], None] = lambda: None,
    ) -> None:
        """Open the season. `urls` are what the evaluator was made from.

        `still_alone` raises if another daemon has taken the database.
        """
        self._store, self._evaluator, self._still_alone = store, evaluator, still_alone
        self.dispatchers: dict[str, Dispatcher] = {}
        standard, setter = find_standard(store, hparams, sandbox, evaluator, urls)
        hparams = _on_link_of(standard, hparams)
        still_alone()
        with store.writing() as session:
            now = utc_now()
            settle_in(session)
            standard = _with_doubt_of_peak(session, standard, hparams)
            if setter:  # Otherwise nothing has changed, and the hosts carry on with their jobs.
                # Only a crash leaves a local run behind, and its file may have been the cause.
                queue.give_up(session, now, keep_place=evaluator.remote)
                roster.forget_all(session)
                number = roster.enlist(session, [setter], now)[setter]
                rules = hparams if evaluator.remote else None
                roster.record_check(session, number, standard, None, rules, now)
            season = open_season(session, standard.season_key, hparams, now)
            season.standard = standard.model_dump(mode="json")
        place = f"{standard.hardware}, {standard.link}, in {standard.sandbox}"
        log.info("Season %d: %s.", season.number, place)
        known = known_file(hparams) if evaluator.remote else None
        in_unit = with_peak(hparams, standard.peak_tflops)
        self._context = SeasonContext(store, in_unit, season.number, standard, known)

    def run(self, check: Callable[[], None] = lambda: None) -> None:
        """Until interrupted, or until `check` raises."""

        def check_all() -> None:
            raise_if_interrupted()
            self._still_alone()
            check()

        with self._heartbeat():
            try:
                if self._evaluator.remote:
                    self._supervise(check_all)
                else:  # In this thread, so that a signal reaches the judge and ends its sandbox.
                    self.call_roll()
                    next(iter(self.dispatchers.values())).run(check_all)
            except BaseException as error:
                for dispatcher in self.dispatchers.values():
                    dispatcher.retired.set()
                if not self._evaluator.remote:  # Remote jobs run on, for the next daemon.
                    self._give_up(keep_place=isinstance(error, KeyboardInterrupt | SystemExit))
                raise

    def call_roll(self) -> list[Dispatcher]:
        """Bring the dispatchers in line with the evaluator's hosts. Returns the new ones."""
        try:
            hosts = {host.address: host for host in self._evaluator.hosts()}
        except Failure:  # Their jobs may be running on. A dispatcher reports on its own host.
            watched = [dispatcher.number for dispatcher in self.dispatchers.values()]
            with self._store.writing() as session:
                roster.mark_absent(session, watched, "Its cluster doesn't answer.", utc_now())
            raise
        with self._store.writing() as session:
            now = utc_now()
            numbers = roster.enlist(session, hosts, now)
            roster.mark_absent(session, numbers.values(), "It has left the fleet.", now)
            queue.lose_others(session, numbers.values(), now)
        for address in self.dispatchers.keys() - hosts.keys():
            log.warning("%s has left the fleet.", dispatcher := self.dispatchers.pop(address))
            dispatcher.retired.set()
        new = [
            Dispatcher(self._context, host, numbers[address])
            for address, host in hosts.items()
            if address not in self.dispatchers
        ]
        for dispatcher in new:
            log.info("%s is %s.", dispatcher, dispatcher.host.address)
            self.dispatchers[dispatcher.host.address] = dispatcher
        return new

    def _supervise(self, check: Callable[[], None]) -> None:
        crashes: SimpleQueue[Exception] = SimpleQueue()
        complaint = None

        def work(dispatcher: Dispatcher) -> None:
            try:
                dispatcher.run()
            except Exception as error:
                self._give_up(keep_place=False, host=dispatcher.number)
                crashes.put(error)

        while True:
            check()
            try:
                for dispatcher in self.call_roll():
                    threading.Thread(target=work, args=[dispatcher], daemon=True).start()
                complaint = None
            except Failure as failure:
                if failure.message != complaint:
                    log.warning("%s", complaint := failure.message)
            except OperationalError as error:
                log.warning("The database is unavailable: %s", error.orig)
            with suppress(Empty):
                raise crashes.get(timeout=_ROLL_CALL_SECONDS)

    def _give_up(self, *, keep_place: bool, host: int | None = None) -> None:
        with suppress(SQLAlchemyError, Failure):
            if host is None:
                self._still_alone()  # Otherwise the runs are another daemon's.
            with self._store.writing() as session:
                queue.give_up(session, utc_now(), keep_place=keep_place, host=host)

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        stop = threading.Event()

        def beat(alive: bool) -> None:
            with suppress(SQLAlchemyError), self._store.writing() as session:
                season = session.get_one(Season, self._context.season)
                season.heartbeat_at = utc_now() if alive else None

        def keep_beating() -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                beat(True)
            beat(False)

        thread = threading.Thread(target=keep_beating, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(HEARTBEAT_SECONDS)
