"""What a miner's earlier local runs compiled. The judge keeps the bytes, and never opens them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from stepjudge.judge.buffers import Buffer
from stepjudge.judge.prepared_benchmark import PreparedBenchmark
from stepjudge.judge.session import Session
from stepjudge.judge.verify.cache import Cache
from stepjudge.protocol.messages import Done, Hello, PackCompiled, UnpackCompiled

_CAPACITY, _LARGEST = 4 << 30, 1 << 29


@contextmanager
def compile_cache(benchmark: PreparedBenchmark, session: Session, hello: Hello) -> Iterator[None]:
    """Around a warm-up. Each sandbox has an archive, which its first rank unpacks and packs."""
    cache = Cache(benchmark.home / "compiled", _CAPACITY)
    sandboxes = len(session.sandbox.spec.mounts)
    facts = repr((benchmark.task, benchmark.sandbox.name, hello, sandboxes))
    keys = [f"{hashlib.sha256(facts.encode()).hexdigest()}-{rank}" for rank in range(sandboxes)]
    for rank, key in enumerate(keys):
        if data := cache.get(key):
            with Buffer.holding(np.asarray(data)) as archive:
                session.ask({rank: (UnpackCompiled(), [archive.descriptor])}, Done)
    yield
    room = min(_LARGEST, benchmark.hparams.docker.scratch_size // 2)
    for rank, key in enumerate(keys):
        with Buffer.sparse(room) as archive:
            session.ask({rank: (PackCompiled(), [archive.descriptor])}, Done)
            # One that has outgrown its room comes back empty, so the cache starts afresh.
            written = os.lseek(archive.descriptor, 0, os.SEEK_CUR)
            with suppress(OSError):  # A full disk only costs the next run its compiling.
                cache.put(key, bytes(archive.view(room)[:written]))
