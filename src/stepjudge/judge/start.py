"""Getting a sandbox ready for a file, which may not have been written yet."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from stepjudge import paths
from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.job import Job
from stepjudge.contract.verdict import Diagnostics
from stepjudge.hparams.link import UNTHROTTLED
from stepjudge.judge import score
from stepjudge.judge.blame import Activity
from stepjudge.judge.journal.reading import Journals
from stepjudge.judge.phases import OnPhase, Phases
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.release import release_hash
from stepjudge.judge.session import Session
from stepjudge.judge.spares import Spares
from stepjudge.judge.stopping import stop_if_asked
from stepjudge.judge.traffic import measure_link
from stepjudge.protocol.messages import Done, Hello, InstallHooks
from stepjudge.sandbox.choose import choose_link


def alone(home: Path, announce: OnPhase) -> AbstractContextManager[object]:
    """Nothing else of ours may compute beside a timed section."""
    lock = FileLock(home / "machine.lock")
    with suppress(Timeout):
        return lock.acquire(blocking=False)
    announce("waiting for another evaluation")
    while True:
        stop_if_asked()
        with suppress(Timeout):
            return lock.acquire(timeout=0.5, poll_interval=0.5)


@contextmanager
def started(
    benchmark: PreparedBenchmark,
    notes: Diagnostics,
    phase: Phases,
    journals: Journals,
    trainer_too: bool = False,
) -> Iterator[tuple[Session, Hello]]:
    """Start the sandbox, and learn what can be learnt from it while it can still be trusted.

    The trainer's can start beside it, and is idle before anything is measured.
    """
    hparams, sandbox = benchmark.hparams, benchmark.sandbox
    with ExitStack() as stack:
        with phase("start"):
            link = choose_link(sandbox, hparams, notes.notices.append)
            notes.sandbox, notes.link, notes.image = sandbox.name, str(link), sandbox.image()
            notes.ranked &= not (hparams.device == "cuda" and hparams.docker.share_gpu)
            if trainer_too:
                benchmark.start_ahead(link, UNTHROTTLED)
            session, hello = stack.enter_context(benchmark.launch(link))
            benchmark.spares.wait_until_idle()
            session.deadline = session.deadline.renewed()
            notes.hardware, notes.parameters = hello.hardware, hello.layout.parameters
            notes.active_parameters = hello.layout.active_parameters
            notes.software = f"{hello.software}, stepjudge {release_hash()}"
            doubts = [] if notes.mode == "rehearse" else notes.notices  # A rehearsal has no score.
            notes.peak_tflops = score.peak_tflops(benchmark, session, hello, doubts.append)
            notes.season = score.season(benchmark, link, hello, notes.peak_tflops)
            measure_link(session, notes)
            session.activity = Activity("trying stepjudge's own hooks", ErrorCode.judge_failed)
            # A file that could tell an audit from any other run would be honest only then.
            hooks = InstallHooks(mode="score" if notes.mode == "audit" else notes.mode)
            session.ask({r: (hooks, [journals.descriptors[r]]) for r in session.ranks}, Done)
            session.activity = Activity("while starting", sandbox.failure_code)
        try:
            yield session, hello
        finally:
            stack.close()
            notes.output = session.output()


class Standby:
    """A sandbox that waits for one file. Meanwhile it leaves the machine to other evaluations."""

    def __init__(self, job: Job, on_phase: OnPhase, stack: ExitStack) -> None:
        self.notes = notes = Diagnostics(mode=job.mode, ranked=job.is_ranked)
        self.journals = Journals(job.hparams.ranks, stack)
        self._sandbox = stack.enter_context(ExitStack())
        with alone(paths.home(), on_phase):
            self.benchmark = PreparedBenchmark.of(job.hparams, job.sandbox, notes.notices.append)
            start = started(self.benchmark, notes, Phases({}, on_phase), self.journals)
            self._session, self._hello = self._sandbox.enter_context(start)

    @contextmanager
    def taken(self) -> Iterator[tuple[Session, Hello]]:
        """As `started`, without the wait."""
        with self._sandbox:
            self._session.deadline = self._session.deadline.renewed()
            yield self._session, self._hello


@dataclass(frozen=True)
class HeadStart:
    """What an evaluation takes over from before it."""

    standby: Standby | None = None
    spares: Spares | None = None
    compile_cache: bool = False
    """An earlier file may have left anything in it, so the run is unranked."""
