"""A benchmark made ready on this host: its assets, and a way to start ranks for it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from stepjudge import paths
from stepjudge.benchmark.assets import (
    Assets,
    given_vocab_size,
    prepare_assets,
    uses_own_tokenizer,
    vocabulary_notices,
)
from stepjudge.benchmark.corpus import draw_batches, relabel
from stepjudge.benchmark.corpus_files import corpus_files
from stepjudge.contract.job import derive_seed
from stepjudge.hparams.link import Link
from stepjudge.hparams.settings import Hparams
from stepjudge.judge.blame import Activity
from stepjudge.judge.session import Deadline, Session, listening
from stepjudge.judge.spares import Blueprint, Spares
from stepjudge.protocol.messages import Hello, Task, Trial
from stepjudge.sandbox import network
from stepjudge.sandbox.base import Sandbox, Spec
from stepjudge.sandbox.choose import choose_sandbox
from stepjudge.sandbox.folders import owner_id, run_folder
from stepjudge.sandbox.gpus import Gpus, require_gpus

_START_SECONDS = 600
RANK_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    # The launcher forks. Until it has, neither CUDA nor a pool of threads may be started.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # OpenMP's idle threads spin for long by default, which on shared cores starves the busy ones.
    "GOMP_SPINCOUNT": "2000",
    # Files that fill a GPU rely on it against fragmentation.
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}


@dataclass(frozen=True)
class PreparedBenchmark:
    hparams: Hparams
    home: Path
    assets: Assets
    sandbox: Sandbox
    spares: Spares = field(default_factory=Spares)

    @classmethod
    def of(cls, hparams: Hparams, sandbox: str, notify: Callable[[str], None]) -> Self:
        home, chosen = paths.home(), choose_sandbox(sandbox, hparams.device, notify)
        require_gpus(hparams)  # The assets may take a long download.
        assets = prepare_assets(hparams, home)
        for notice in vocabulary_notices(hparams, assets):
            notify(notice)
        return cls(hparams, home, assets, chosen)

    @property
    def task(self) -> Task:
        return task_of(self.hparams, self.assets)

    def batches(self, seed: str, replicas: int) -> NDArray[np.int64]:
        steps, batch_size = self.hparams.eval_steps, self.hparams.benchmark_batch_size
        rows = self.assets.rows()
        batches = draw_batches(rows, derive_seed(seed, "batches"), replicas, steps, batch_size)
        if self.hparams.benchmark_relabel_rows:
            relabel(batches, derive_seed(seed, "labels"), self.task.tokenizer_size)
        return batches

    def start_ahead(self, *links: Link) -> None:
        """Have a spare on each of these links, for `launch` to take."""
        with self._idle_gpus():
            self.spares.stock(*map(self._blueprint, links))

    @contextmanager
    def launch(self, link: Link) -> Iterator[tuple[Session, Hello]]:
        """Start ranks in a sandbox that nothing has used. On leaving, nothing of it remains."""
        with self._idle_gpus(), ExitStack() as stack:
            session = self.spares.take(self._blueprint(link), stack)
            session.deadline = Deadline(_START_SECONDS, "the limit")
            earlier = self._earlier_trial()
            session.connect(self.task, network.rendezvous(link), earlier)
            hello = session.gather(session.ranks, Hello)[0]
            if (trial := Trial(software=hello.software, layout=hello.layout)) != earlier:
                with suppress(OSError):  # A full disk only costs the next start another trial.
                    paths.write_atomically(self._trial_file, trial.model_dump_json().encode())
            yield session, hello

    def _idle_gpus(self) -> AbstractContextManager[None]:
        return gpus.watched() if (gpus := Gpus.of(self.hparams)) else nullcontext()

    def _blueprint(self, link: Link) -> Blueprint:
        # Assets that were deleted and made again are not the ones that a spare has mounted.
        made = self.assets.model, self.assets.model.stat().st_ctime_ns
        identity = self.hparams, made, self.sandbox.name, self.sandbox.image(), link
        return Blueprint(identity, partial(self._spawn, link))

    def _spawn(self, link: Link, stack: ExitStack) -> Session:
        hparams = self.hparams
        corpus = corpus_files(hparams.benchmark_dataset_name, hparams.benchmark_dataset_split)
        folder = stack.enter_context(run_folder(self.home))
        controls = [folder / f"control-{n}" for n in range(hparams.ranks if link.isolated else 1)]
        listeners = [stack.enter_context(listening(control)) for control in controls]
        spec = Spec(
            module="stepjudge.ranks",
            folder=folder,
            owner=owner_id(self.home),
            mounts=[{"control": control, "model": self.assets.model} for control in controls],
            secrets=(self.home, *(file.resolve() for file in corpus.files)),
            environment=RANK_ENVIRONMENT,
            resources=hparams.docker,
            link=link,
            gpus=Gpus.of(hparams),
            # Nothing that may have looked for GPUs is shared by ranks that see different ones.
            preload="stepjudge.ranks.preload" if hparams.device == "cpu" else "",
        )
        self.sandbox.sweep(spec)
        instance = self.sandbox.start(spec)
        stack.callback(instance.destroy)
        activity = Activity("while starting", self.sandbox.failure_code)
        return Session(instance, listeners, stack, activity, Deadline(_START_SECONDS, "the limit"))

    def _earlier_trial(self) -> Trial | None:
        try:
            return Trial.model_validate_json(self._trial_file.read_bytes())
        except (OSError, ValidationError):
            return None

    @property
    def _trial_file(self) -> Path:
        """It lies among the assets, which are made anew whenever the model's files change."""
        name = hashlib.sha256(self.task.model_dump_json().encode()).hexdigest()[:16]
        return self.assets.folder / f"trial-{name}.json"


def task_of(hparams: Hparams, assets: Assets) -> Task:
    return Task(
        ranks=hparams.ranks,
        device=hparams.device,
        share_gpu=hparams.docker.share_gpu,
        dtype=hparams.dtype,
        pretrained=hparams.benchmark_model_init == "pretrained",
        tokenizer_size=max(assets.manifest.tokenizer_size, given_vocab_size(hparams) or 0),
        own_tokenizer=uses_own_tokenizer(hparams),
        gradient_checkpointing=hparams.gradient_checkpointing,
        batch_size=hparams.benchmark_batch_size,
        sequence_length=hparams.benchmark_sequence_length,
        steps=hparams.eval_steps,
        optimizer=hparams.optimizer.model_dump(),
        micro_batch_tokens=hparams.reference.micro_batch_tokens,
        conditioned=hparams.benchmark_model_init == "random",
        relabelled=hparams.benchmark_relabel_rows,
    )
