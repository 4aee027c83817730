"""The staged path of a GPU, with ordinary memory for the pinned buffers."""

import os
import threading

import pytest
import torch

from stepjudge.judge.buffers import Buffer
from stepjudge.ranks import buffers
from stepjudge.ranks.buffers import Copier, Staging

CPU, CHUNK = torch.device("cpu"), 64
HELD = {
    "scalar": torch.tensor(3.0),
    "long": torch.arange(100.0),
    "transposed": torch.arange(120.0).view(10, 12).T,
    "rows longer than a chunk": torch.arange(240.0).view(2, 3, 40).bfloat16(),
}


def written(writer):
    offsets = {name: 512 * index for index, name in enumerate(HELD)}
    with Buffer() as buffer:
        buffer.reserve(512 * len(HELD))
        writer.write(HELD, offsets, buffer.descriptor)
        buffer.seal()
        data = bytearray(os.pread(buffer.descriptor, 512 * len(HELD), 0))
    rows = torch.frombuffer(data, dtype=torch.bfloat16).view(len(HELD), -1)
    return all(
        torch.equal(row[: tensor.numel()], tensor.flatten().bfloat16())
        for row, tensor in zip(rows, HELD.values(), strict=True)
    )


@pytest.fixture
def writer(monkeypatch):
    monkeypatch.setattr(buffers, "CHUNK_BYTES", CHUNK)
    threads = torch.get_num_threads()
    yield Copier(CPU, torch.bfloat16)
    torch.set_num_threads(threads)


def staging(stream=None):
    return Staging(CPU, torch.full((CHUNK // 2,), -1, dtype=torch.bfloat16), stream)


def test_any_shape_arrives_whole_without_staging(writer):
    assert written(writer)


def test_any_shape_arrives_whole_through_the_staging_buffers(writer):
    writer.stagings = [staging() for _ in range(3)]
    assert written(writer)
    assert all(own.buffer.min() >= 0 for own in writer.stagings)


def test_each_thread_takes_the_ranks_device_first_and_never_leaves_it(writer, monkeypatch):
    calls = {}
    for name in ("set_device", "set_stream"):
        monkeypatch.setattr(
            torch.cuda, name, lambda own: calls.setdefault(threading.get_ident(), []).append(own)
        )
    writer.stagings = [staging("stream") for _ in range(3)]
    assert written(writer)
    assert threading.get_ident() not in calls
    assert [call for own in calls.values() for call in own] == [CPU, "stream"] * 3
