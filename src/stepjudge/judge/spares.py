"""Sandboxes that are started before they are needed, since importing torch is most of a start.

A spare has forked no rank and touched no GPU. It waits on a socket, and is used only once.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from stepjudge.contract.errors import Failure, SubmissionError
from stepjudge.judge.session import Deadline, Session
from stepjudge.judge.stopping import stop_if_asked

_PATIENCE = 120
"""Seconds. A verdict may be waiting, and a sandbox that is needed can start later."""


@dataclass(frozen=True)
class Blueprint:
    identity: object
    """Sandboxes with equal ones can stand in for each other."""
    spawn: Callable[[ExitStack], Session] = field(compare=False)


@dataclass(frozen=True)
class _Spare:
    blueprint: Blueprint
    session: Session
    stack: ExitStack

    def is_sound(self) -> bool:
        with suppress(Failure):
            return self.session.sandbox.running() and not self.session.sandbox.breach()
        return False


class Spares:
    """Use it from one thread, and let that outlive it: bubblewrap dies with its parent."""

    def __init__(self, *, lasting: bool = False) -> None:
        self.lasting = lasting
        """Whether an evaluation leaves spares for the next one."""
        self._waiting: list[_Spare] = []
        self._wanted: tuple[Blueprint, ...] = ()
        self._restocks = False

    def stock(self, *wanted: Blueprint) -> None:
        """Have these started, and no others. It doesn't wait for them."""
        self._wanted, missing = wanted, list(wanted)
        for spare in list(self._waiting):
            if spare.blueprint in missing and spare.is_sound():
                missing.remove(spare.blueprint)
            else:
                self._discard(spare)
        for blueprint in missing:
            with ExitStack() as guard:
                stack = guard.enter_context(ExitStack())  # The session goes on adding to it.
                self._waiting.append(_Spare(blueprint, blueprint.spawn(stack), stack))
                guard.pop_all()

    def take(self, blueprint: Blueprint, stack: ExitStack) -> Session:
        """A spare if there is one, and otherwise a new sandbox. It ends with `stack`."""
        for spare in self._waiting:
            if spare.blueprint == blueprint and spare.is_sound():
                stack.push(spare.stack)
                self._waiting.remove(spare)
                self._restock()
                return spare.session
        return blueprint.spawn(stack)

    def wait_until_idle(self) -> None:
        """One that fails is dropped. If the fault lasts, the sandbox that replaces it says so."""
        for spare in list(self._waiting):
            try:
                spare.session.deadline = Deadline(_PATIENCE, "a spare's limit")
                spare.session.accept()
            except Failure:
                stop_if_asked()
                self._discard(spare)

    @contextmanager
    def withheld(self) -> Iterator[None]:
        """While a file runs. Once its sandbox has gone, the next evaluation's spares start."""
        self._restocks = False
        with _unless_the_host_fails(self._resume):
            yield

    @contextmanager
    def evaluation(self) -> Iterator[None]:
        """It ends with all spares idle. After a host's fault or a stop, none is kept."""
        with ExitStack() as closing:
            closing.callback(self.close)

            def keep() -> None:
                if self.lasting:
                    self.wait_until_idle()
                    closing.pop_all()

            with _unless_the_host_fails(keep):
                yield

    def close(self) -> None:
        with ExitStack() as stack:
            for spare in self._waiting:
                stack.callback(self._discard, spare)

    def _resume(self) -> None:
        self._restocks = self.lasting
        self._restock()

    def _restock(self) -> None:
        if self._restocks:
            with suppress(Exception):  # It is the next evaluation's to report.
                self.stock(*self._wanted)

    def _discard(self, spare: _Spare) -> None:
        self._waiting.remove(spare)
        with suppress(Failure):  # It is idle. A later start sweeps up what an engine has kept.
            spare.stack.close()


@contextmanager
def _unless_the_host_fails(then: Callable[[], None]) -> Iterator[None]:
    """Call `then` afterwards, even if the file has failed. Its own failure changes no verdict."""
    try:
        yield
    except SubmissionError:
        with suppress(Failure):
            then()
        raise
    with suppress(Failure):
        then()
