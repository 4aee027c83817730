"""Four gloo ranks that stay up and run one function after another."""

import importlib
import multiprocessing
import os
import tempfile
import traceback
from multiprocessing.connection import wait

RANKS = 4
# The fork server imports these once, so ranks that are replaced after a failure start at once.
_PRELOAD = ["stepjudge.parallel", "transformers.models.qwen2.modeling_qwen2"]


class Ranks:
    def __init__(self):
        self.processes, self.pipes = [], []

    def run(self, module, function, arguments):
        """The first traceback from any rank, or None."""
        if not self.processes:
            self.start()
        for pipe in self.pipes:
            pipe.send((module, function, arguments))
        running = set(self.pipes)
        while running:
            ready = wait(running, timeout=600)  # A first compile on busy cores takes minutes.
            error = _answer(ready[0]) if ready else "The ranks hung."
            if error:
                self.stop()  # The others may be stuck in a collective.
                return error
            running.remove(ready[0])
        return None

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOAD)
        self.folder = tempfile.TemporaryDirectory()
        for rank in range(RANKS):
            ours, theirs = context.Pipe()
            arguments = (rank, self.folder.name, theirs)
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()
        if self.processes:
            self.folder.cleanup()
        self.processes, self.pipes = [], []


def _answer(pipe):
    try:
        return pipe.recv()
    except EOFError:
        return "A rank died."


def _serve(rank, folder, pipe):
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    while True:
        module, function, arguments = pipe.recv()
        torch.manual_seed(0)
        try:
            getattr(importlib.import_module(module), function)(**arguments | {"rank": rank})
        except BaseException:
            pipe.send(f"Rank {rank}: {traceback.format_exc()}")
        else:
            pipe.send(None)
