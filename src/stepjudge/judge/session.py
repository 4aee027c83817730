"""The judge's conversation with one sandbox: commands in, bounded replies out, under deadlines."""

import os
import selectors
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from stepjudge.contract.errors import Failure
from stepjudge.contract.text import plain
from stepjudge.judge.blame import Activity
from stepjudge.judge.stopping import stop_if_asked
from stepjudge.protocol import channel
from stepjudge.protocol.messages import Crash, Exited, Launch, Message, Reply, Task, Trial
from stepjudge.sandbox.base import SandboxInstance

R = TypeVar("R", bound=Message)
Order = tuple[Message, Sequence[int]]
"""A command, and the file descriptors that go with it."""

_WATCH_SECONDS = 0.25
_GRACE_SECONDS = 0.3


@dataclass(frozen=True)
class Deadline:
    seconds: float
    setting: str
    start: float = field(default_factory=time.monotonic)

    def left(self) -> float:
        return self.start + self.seconds - time.monotonic()

    def renewed(self) -> "Deadline":
        return Deadline(self.seconds, self.setting)

    def __str__(self) -> str:
        return f"{self.setting} is {self.seconds:g} s"


@contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    """The socket that a sandbox's launcher connects to. Its user may not be ours."""
    folder.mkdir()
    folder.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        # By way of a descriptor, since a socket's path may have no more than 107 bytes.
        descriptor = os.open(folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/{channel.SOCKET_NAME}")
        finally:
            os.close(descriptor)
        (folder / channel.SOCKET_NAME).chmod(0o666)
        listener.listen(1)
        yield listener


class Session:
    """Every way in which a sandbox can fail to answer leaves here as a Failure."""

    def __init__(
        self,
        sandbox: SandboxInstance,
        listeners: Sequence[socket.socket],
        stack: ExitStack,
        activity: Activity,
        deadline: Deadline,
    ) -> None:
        self.sandbox = sandbox
        self.activity = activity
        self.deadline = deadline
        self._stack = stack
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._listeners = listeners
        self._launchers: list[socket.socket] = []
        self._ranks: list[socket.socket] = []
        self._next_watch = 0.0
        self.diagnose: Callable[[list[int]], str | None] | None = None
        """Given the ranks that owe a reply, it says why if they never will."""

    @property
    def ranks(self) -> range:
        return range(len(self._ranks))

    def accept(self) -> None:
        """Wait until the launchers have done their imports. They are then idle."""
        self._launchers = self._launchers or [self._accept(own) for own in self._listeners]

    def connect(self, task: Task, rendezvous: tuple[str, int], trial: Trial | None) -> None:
        """There is one launcher for all ranks, or one for each. It gets a socket for each rank."""
        self.accept()
        for index, launcher in enumerate(self._launchers):
            ranks = tuple(range(index, task.ranks, len(self._launchers)))
            with ExitStack() as theirs:
                descriptors = []
                for rank in ranks:
                    near, far = socket.socketpair()
                    self._ranks.append(self._watch(near, rank))
                    descriptors.append(theirs.enter_context(far).fileno())
                command = Launch(task=task, ranks=ranks, rendezvous=rendezvous, trial=trial)
                self._send(launcher, None, (command, descriptors))

    def ask_all(self, command: Message, kind: type[R], descriptors: Sequence[int] = ()) -> list[R]:
        return self.ask(dict.fromkeys(self.ranks, (command, descriptors)), kind)

    def ask(self, orders: Mapping[int, Order], kind: type[R]) -> list[R]:
        for rank, order in orders.items():
            self._send(self._ranks[rank], rank, order)
        return self.gather(list(orders), kind)

    def gather(self, ranks: Sequence[int], kind: type[R]) -> list[R]:
        """One reply from each of these ranks. Anything else from anyone ends the run."""
        replies: dict[int, R] = {}
        while waiting := [rank for rank in ranks if rank not in replies]:
            self._enforce(waiting)
            events = self._events(min(_WATCH_SECONDS, self.deadline.left()))
            for index, (rank, event) in enumerate(events):
                if isinstance(event, kind) and rank in waiting and rank not in replies:
                    replies[rank] = event
                else:
                    raise self._explain(events[index:])
        return [replies[rank] for rank in ranks]

    def output(self) -> str:
        return plain(self.sandbox.output.text())

    def _accept(self, listener: socket.socket) -> socket.socket:
        """A launcher, and nobody after it."""
        listener.settimeout(0.05)
        with listener:
            while True:
                with suppress(TimeoutError):
                    return self._watch(listener.accept()[0], None)
                if not self.sandbox.running():
                    raise self._ended(None, None)
                self._enforce([])

    def _watch(self, sock: socket.socket, rank: int | None) -> socket.socket:
        self._stack.enter_context(sock)
        self._selector.register(sock, selectors.EVENT_READ, (rank, sock, channel.ReplyParser()))
        return sock

    def _send(self, sock: socket.socket, rank: int | None, order: Order) -> None:
        sock.settimeout(max(self.deadline.left(), 0.001))
        try:
            channel.send(sock, *order)
        except TimeoutError:
            late = [] if rank is None else [rank]
            raise self.activity.timed_out(late, str(self.deadline)) from None
        except OSError:  # Not only a closed socket: ranks can use up the descriptors in flight.
            raise self._explain([(rank, None)]) from None

    def _enforce(self, waiting: list[int]) -> None:
        stop_if_asked()
        if time.monotonic() >= self._next_watch:
            if breach := self.sandbox.breach():
                raise self.activity.breached(breach)
            if self.diagnose and (diagnosis := self.diagnose(waiting)):
                raise self.activity.deadlocked(diagnosis)
            self._next_watch = time.monotonic() + _WATCH_SECONDS
        if self.deadline.left() <= 0:
            raise self.activity.timed_out(waiting, str(self.deadline))

    def _events(self, seconds: float) -> list[tuple[int | None, Reply | None]]:
        """Replies by sender, where a launcher is None. A reply of None is a closed socket."""
        events: list[tuple[int | None, Reply | None]] = []
        for key, _ in self._selector.select(seconds):
            rank, sock, parser = key.data
            try:
                # A plain recv, so the kernel discards any descriptor that is sent our way.
                data = sock.recv(1 << 16)
                events.extend((rank, reply) for reply in parser.feed(data))
            except channel.Garbled as error:
                raise self.activity.garbled(rank, str(error)) from None
            except OSError:
                data = b""
            if not data:
                self._selector.unregister(sock)
                events.append((rank, None))
        return events

    def _explain(self, events: list[tuple[int | None, Reply | None]]) -> Failure:
        """Find the first cause. When a rank dies, its peers' errors can arrive before that news."""
        sender, first = events[0]
        if first is not None and not isinstance(first, Crash | Exited):
            return self.activity.garbled(sender, f"an unexpected {first.kind!r} message")
        end = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < end and len(events) < 1000:
            events = events + self._events(end - time.monotonic())
        if breach := self.sandbox.autopsy():
            return self.activity.breached(breach)
        crashes = {rank: event for rank, event in events if isinstance(event, Crash)}
        statuses = {e.rank: e.status for r, e in events if r is None and isinstance(e, Exited)}
        closed = [rank for rank, event in events if event is None]
        silent = [rank for rank in (*statuses, *closed) if rank not in crashes]
        if crashes and (not silent or None in crashes):
            return self.activity.crashed(*next(iter(crashes.items())))
        rank = None if None in silent else (*silent, sender)[0]
        return self._ended(rank, None if rank is None else statuses.get(rank))

    def _ended(self, rank: int | None, status: int | None) -> Failure:
        self.sandbox.output.wait(0.2)
        return self.activity.ended(rank, status, self.output())
