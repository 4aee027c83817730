"""Noting every call to torch.distributed in the journal, whoever makes it.

The hooks are in torch's dispatcher, which DDP's C++ reducer, FSDP, DTensor and compiled graphs all
go through. Sends and receives nearly always start in Python, and are caught there at half the cost.
"""

import inspect
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import chain, product
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.optim import optimizer

from stepjudge.protocol.journal import HASHED, NOBODY, WORLD, Op
from stepjudge.ranks import torch_internals as internals
from stepjudge.ranks.journal.writing import Entry, Journal
from stepjudge.ranks.torch_internals import BELOW_HOOKS

# ProcessGroup's methods, and the operators whose arguments they take.
_MESSAGES = {
    "send": ("send", Op.send),
    "recv": ("recv_", Op.recv),
    "recv_anysource": ("recv_any_source_", Op.recv),
}
_FUNCTIONAL_MESSAGES = ("isend", "irecv", "batch_p2p_ops")
# Not their base class: a store that is written in Python would take our wrapper for its own method.
_STORES = (dist.TCPStore, dist.PrefixStore, dist.FileStore, dist.HashStore)
# A store's methods that wait for a key, and where each takes a timeout.
_STORE_WAITS = {"wait": 1, "barrier": 2, "get": 1, "multi_get": 1, "queue_pop": 2}
# The payload is the first argument, except where that is only a part, or on the root alone.
_SECOND_ARGUMENT = (Op.reduce_scatter, Op.all_to_all, Op.gather)
_FUNCTIONAL = getattr(torch.ops, internals.FUNCTIONAL)
_WAIT_TENSOR = _FUNCTIONAL.wait_tensor.default.redispatch


class _Group(NamedTuple):
    id: int
    members: int
    ranks: Sequence[int]


class _Operator:
    """One of c10d's, and where its arguments are."""

    def __init__(self, name: str, op: Op) -> None:
        self.op, self.overload = op, getattr(torch.ops.c10d, name).default
        at = {name: i for i, name in enumerate(internals.argument_names(self.overload))}
        self.group, self.tag, self.is_async = at["process_group"], at.get("tag"), at.get("async_op")
        self.peer = next((at[key] for key in ("dst", "src", "root_rank") if key in at), None)
        self.payload = int(op in _SECOND_ARGUMENT)
        self.from_each, self.has_payload = op in (Op.gather, Op.scatter), op is not Op.barrier


@contextmanager
def recording(journal: Journal) -> Iterator[None]:
    with ExitStack() as stack:
        plain = stack.enter_context(internals.scoped_library("c10d"))
        functional = stack.enter_context(internals.scoped_library(internals.FUNCTIONAL))
        recorder = _Recorder(journal, plain)

        def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
            original, opaque = getattr(owner, name), torch.compiler.disable(wrapper)
            stack.callback(setattr, owner, name, inspect.getattr_static(owner, name))
            setattr(owner, name, lambda *args, **kwargs: opaque(original, *args, **kwargs))

        internals.never_compile(_Recorder.call, _Recorder.wait_tensor, _Recorder.functional_message)
        internals.never_compile(_Recorder.let_go)
        for op, names in internals.COLLECTIVES.items():
            for name in names:
                recorder.hook(name, op)
        internals.hook(functional, "wait_tensor", recorder.wait_tensor)
        for name in _FUNCTIONAL_MESSAGES:
            if packet := getattr(_FUNCTIONAL, name, None):
                call = partial(recorder.functional_message, packet.default)
                internals.hook(functional, name, call)
        for method, operator in _MESSAGES.items():
            wrap(dist.ProcessGroup, method, partial(recorder.message, _Operator(*operator)))
        wrap(dist.Work, "wait", recorder.wait_work)
        wrap(torch.Future, "wait", recorder.wait_future)
        wrap(*internals.NEW_GROUP, recorder.new_group)
        for store, (method, timeout_at) in product(_STORES, _STORE_WAITS.items()):
            if hasattr(store, method):
                wrap(store, method, partial(recorder.wait_store, timeout_at))
        if journal.profile:
            wrap(*internals.RUN_BACKWARD, recorder.backward)
            stack.enter_context(optimizer.register_optimizer_step_pre_hook(recorder.before_step))
            stack.enter_context(optimizer.register_optimizer_step_post_hook(recorder.after_step))
        yield


class _Recorder:
    def __init__(self, journal: Journal, library: Any) -> None:
        self.journal, self._library = journal, library
        self._messages_hooked = False
        self._groups: dict[str, _Group] = {}
        self._numbers: defaultdict[tuple[int, ...], int] = defaultdict(int)
        self._by_work: dict[int, Entry] = {}
        self._handles: dict[int, tuple[Entry, object]] = {}
        """Gloo's messages whose handles are alive, each with a weak reference to its handle."""
        self._by_storage: dict[int, Entry] = {}
        self._batch: list[Entry] = []
        self._step: Entry
        # While this lives, the caller gets the same Python object. It also pins the tensors.
        self._last_work: Any = None

    def call(self, operator: _Operator, keys: Any, *arguments: Any, **options: Any) -> Any:
        group = dist.ProcessGroup.unbox(arguments[operator.group])
        if (entry := self._describe(operator, group, arguments)) is None:
            return operator.overload.redispatch(keys & BELOW_HOOKS, *arguments, **options)
        try:
            result = operator.overload.redispatch(keys & BELOW_HOOKS, *arguments, **options)
        finally:
            self.journal.launched(entry)
        if operator.op is Op.monitored_barrier:  # It has done its waiting.
            return result
        at = operator.is_async
        if self.journal.on_gpu and at is not None and at < len(arguments) and not arguments[at]:
            self._wait([entry], lambda: None)  # NCCL has put it on the calling stream.
        else:
            boxed = result[-1] if type(result) is tuple else result
            self._last_work = work = None if boxed is None else dist.Work.unbox(boxed)
            self._expect(entry, work)
            if work is not None and internals.called_by_the_engine():
                # DDP waits in C++ when the backward pass ends. This runs just before that. To wait
                # at the end of a nested pass would spoil the overlap.
                internals.at_end_of_backward(work.wait)
            if outputs := _flatten(arguments[0]):  # DTensor waits for a tensor, not for the work.
                self._by_storage[_storage(outputs[0])] = entry
        return result

    def message(
        self, operator: _Operator, original: Any, group: Any, *given: Any, **options: Any
    ) -> Any:
        if options:
            self._hook_messages()
        entry = None
        if not self._messages_hooked:
            entry = self._describe(operator, group, (*given[:1], group, *given[1:]))
        if entry is None:
            work = original(group, *given, **options)
            if (entry := self._by_work.pop(id(work), None)) is None:
                return work
        else:
            try:
                work = original(group, *given)
            finally:
                self.journal.launched(entry)
        if work is not None and given and given[0][0].is_cpu:
            # Gloo gives a message up with its handle, and blocks in a second wait for it.
            key = id(work)
            self._handles[key] = entry, weakref.ref(work, partial(self.let_go, key))
        else:
            self._expect(entry, work)
        return work

    def let_go(self, key: int, _: object) -> None:
        self.journal.let_go(self._handles.pop(key)[0])

    def functional_message(self, overload: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
        self._hook_messages()
        return overload.redispatch(keys & BELOW_HOOKS, *arguments, **options)

    def hook(self, name: str, op: Op) -> None:
        internals.hook(self._library, name, partial(self.call, _Operator(name, op)))

    def _hook_messages(self) -> None:
        """From now on the dispatcher catches them, since this file sends in an unusual way."""
        if not self._messages_hooked:
            self._messages_hooked = True
            for operator in _MESSAGES.values():
                self.hook(*operator)

    def wait_work(self, original: Any, work: Any, *arguments: Any, **options: Any) -> Any:
        self._last_work = None
        if handle := self._handles.get(id(work)):
            entries = [handle[0]]
        elif (entry := self._by_work.pop(id(work), None)) is None:
            entries, self._batch = self._batch, []
        else:
            entries = [entry]
        return self._wait(entries, original, work, *arguments, **options)

    def wait_tensor(self, keys: Any, tensor: torch.Tensor) -> Any:
        self._last_work = None
        entry = self._by_storage.pop(_storage(tensor), None)
        return self._wait([entry] if entry else [], _WAIT_TENSOR, keys & BELOW_HOOKS, tensor)

    def wait_future(self, original: Any, future: Any) -> Any:
        return self._wait([], original, future)

    def wait_store(self, timeout_at: int, original: Any, *arguments: Any, **options: Any) -> Any:
        timed = "timeout" in options or len(arguments[1:]) > timeout_at
        entry = self.journal.add(Op.store_wait, peer=NOBODY, tag=timed)
        self.journal.launched(entry)
        return self._wait([entry], original, *arguments, **options)

    def new_group(self, original: Any, *arguments: Any, **options: Any) -> Any:
        self._groups.clear()  # A name can be used again.
        group = _group(*internals.new_group_of(original, *arguments, **options))
        # Downwards, to keep clear of the group's own calls.
        self._numbers[Op.new_group, group.id, group.members] -= 1
        number = self._numbers[Op.new_group, group.id, group.members]
        entry = self.journal.add(Op.new_group, group.id, group.members, number, NOBODY)
        self.journal.launched(entry)
        return self._wait([entry], original, *arguments, **options)

    def backward(self, original: Any, *arguments: Any, **options: Any) -> Any:
        entry = self.journal.add(Op.backward)
        result = original(*arguments, **options)
        self.journal.launched(entry)
        return result

    def before_step(self, *_: Any) -> None:
        self._step = self.journal.add(Op.optimizer)

    def after_step(self, *_: Any) -> None:
        self.journal.launched(self._step)

    def _describe(self, operator: _Operator, on: Any, arguments: tuple[Any, ...]) -> Entry | None:
        """None for a call that moves nothing, or that torch is about to refuse."""
        op, tensors = operator.op, _flatten(arguments[operator.payload])
        try:
            group, first = self._group_of(on), tensors[0]
            peer = NOBODY if operator.peer is None else group.ranks[arguments[operator.peer]]
            # NCCL ignores tags.
            tag = 0 if operator.tag is None or first.is_cuda else int(arguments[operator.tag])
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return None
        if first.is_meta:
            return None
        elements = first.numel() if len(tensors) == 1 else sum(t.numel() for t in tensors)
        channel: tuple[int, ...] = (group.id, group.members)
        if operator.tag is not None:
            channel += (op, peer, tag)
        self._numbers[channel] = number = self._numbers[channel] + 1
        elements *= len(group.ranks) if operator.from_each else operator.has_payload
        item, name = _kind(first.dtype)
        return self.journal.add(
            op, group.id, group.members, number, peer, tag, elements, elements * item, name
        )

    def _group_of(self, group: Any) -> _Group:
        if (known := self._groups.get(name := group.group_name)) is None:
            ranks, world = dist.get_process_group_ranks(group), group is dist.group.WORLD
            known = self._groups[name] = _group(str(WORLD) if world else name, ranks)
        return known

    def _expect(self, entry: Entry, work: Any) -> None:
        if work is None:  # NCCL gives one for a whole batch, later.
            self._batch.append(entry)
        else:
            self._by_work[id(work)] = entry

    def _wait(self, entries: list[Entry], wait: Any, /, *arguments: Any, **options: Any) -> Any:
        self.journal.begin_wait(entries)
        try:
            return wait(*arguments, **options)
        finally:
            self.journal.end_wait(entries)


def _group(name: str, ranks: Sequence[int]) -> _Group:
    counted = name.isdecimal() and int(name) < HASHED
    number = int(name) if counted else HASHED + zlib.crc32(name.encode())
    return _Group(number, sum(1 << int(rank) for rank in ranks), ranks)


def _flatten(value: Any) -> list[torch.Tensor]:
    """A tensor, a list of them, or a list of such lists."""
    if type(value) is not list:
        return [value]
    return list(chain(*value)) if value and type(value[0]) is list else value


@cache
def _kind(dtype: torch.dtype) -> tuple[int, bytes]:
    return dtype.itemsize, str(dtype).removeprefix("torch.").encode()


def _storage(tensor: torch.Tensor) -> int:
    try:
        return internals.storage_address(tensor)
    except NotImplementedError:  # It is sparse.
        return 0
