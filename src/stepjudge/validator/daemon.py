"""The scoring daemon: the only owner of the queue. It keeps a station going for each host."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from sqlalchemy.exc import OperationalError, SQLAlchemyError

from stepjudge.contract.errors import Failure
from stepjudge.fleet.evaluators.base import Evaluator
from stepjudge.hparams.settings import Hparams
from stepjudge.store.models import Season, utc_now
from stepjudge.store.transactions import Store
from stepjudge.validator import queue
from stepjudge.validator.hosts import roster
from stepjudge.validator.hosts.dispatcher import Charter, Station
from stepjudge.validator.hosts.fitness import known_file, with_peak
from stepjudge.validator.hosts.opening import find_standard
from stepjudge.validator.seasons import open_season
from stepjudge.validator.standings import HEARTBEAT_SECONDS

log = logging.getLogger("stepjudge")
_ROLL_CALL_SECONDS = 2


class Daemon:
    def __init__(
        self,
        store: Store,
        hparams: Hparams,
        sandbox: str,
        evaluator: Evaluator,
        urls: Sequence[str] = (),
    ) -> None:
        """Open the season. `urls` are what the evaluator was made from."""
        self._store, self._evaluator = store, evaluator
        self.stations: dict[str, Station] = {}
        standard, setter = find_standard(store, hparams, sandbox, evaluator, urls)
        with store.writing() as session:
            now = utc_now()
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
        self._charter = Charter(store, in_unit, season.number, standard, known)

    def run(self, check: Callable[[], None] = lambda: None) -> None:
        """Until interrupted, or until `check` raises."""
        with self._heartbeat():
            try:
                if self._evaluator.remote:
                    self._supervise(check)
                else:  # In this thread, so that a signal reaches the judge and ends its sandbox.
                    self.call_roll()
                    next(iter(self.stations.values())).run(check)
            except BaseException as error:
                for station in self.stations.values():
                    station.retired.set()
                if not self._evaluator.remote:  # Remote jobs run on, for the next daemon.
                    self._give_up(keep_place=isinstance(error, KeyboardInterrupt | SystemExit))
                raise

    def call_roll(self) -> list[Station]:
        """Bring the stations in line with the evaluator's hosts. Returns the new ones."""
        try:
            hosts = {host.address: host for host in self._evaluator.hosts()}
        except Failure:  # Their jobs may be running on. A station reports on its own host.
            watched = [station.number for station in self.stations.values()]
            with self._store.writing() as session:
                roster.mark_absent(session, watched, "Its cluster doesn't answer.", utc_now())
            raise
        with self._store.writing() as session:
            now = utc_now()
            numbers = roster.enlist(session, hosts, now)
            roster.mark_absent(session, numbers.values(), "It has left the fleet.", now)
            queue.lose_others(session, numbers.values(), now)
        for address in self.stations.keys() - hosts.keys():
            log.warning("%s has left the fleet.", station := self.stations.pop(address))
            station.retired.set()
        new = [
            Station(self._charter, host, numbers[address])
            for address, host in hosts.items()
            if address not in self.stations
        ]
        for station in new:
            log.info("%s is %s.", station, station.host.address)
            self.stations[station.host.address] = station
        return new

    def _supervise(self, check: Callable[[], None]) -> None:
        crashes: SimpleQueue[Exception] = SimpleQueue()
        complaint = None

        def work(station: Station) -> None:
            try:
                station.run()
            except Exception as error:
                self._give_up(keep_place=False, host=station.number)
                crashes.put(error)

        while True:
            check()
            try:
                for station in self.call_roll():
                    threading.Thread(target=work, args=[station], daemon=True).start()
                complaint = None
            except Failure as failure:
                if failure.message != complaint:
                    log.warning("%s", complaint := failure.message)
            except OperationalError as error:
                log.warning("The database is unavailable: %s", error.orig)
            with suppress(Empty):
                raise crashes.get(timeout=_ROLL_CALL_SECONDS)

    def _give_up(self, *, keep_place: bool, host: int | None = None) -> None:
        with suppress(SQLAlchemyError), self._store.writing() as session:
            queue.give_up(session, utc_now(), keep_place=keep_place, host=host)

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        stop = threading.Event()

        def beat(alive: bool) -> None:
            with suppress(SQLAlchemyError), self._store.writing() as session:
                season = session.get_one(Season, self._charter.season)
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
