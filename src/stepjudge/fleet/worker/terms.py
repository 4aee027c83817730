"""What a worker's operator has agreed to. The token grants that much, and no more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stepjudge.contract.errors import ErrorCode, HostError
from stepjudge.contract.job import Job
from stepjudge.hparams.settings import Hparams
from stepjudge.protocol.messages import Device
from stepjudge.sandbox.choose import choose_sandbox

# These name files to read, or things to fetch with the operator's credentials.
_SAME = (
    "device",
    "benchmark_model_name",
    "benchmark_model_init",
    "benchmark_tokenizer_name",
    "benchmark_dataset_name",
    "benchmark_dataset_split",
    "benchmark_dataset_column",
)
_DEADLINES = ("eval_timeout", "ready_timeout")
_PLACEMENT = {"gpu_ids", "share_gpu"}


class Terms:
    def __init__(self, benchmarks: Sequence[Hparams], sandbox: str) -> None:
        self._benchmarks, self._sandbox = benchmarks, sandbox
        self._chosen: dict[Device, str] = {}

    def choose_sandboxes(self, notify: Callable[[str], None]) -> None:
        """Raises if there is none for any device. A box may well be set up for one only."""
        failures = []
        for device in sorted({benchmark.device for benchmark in self._benchmarks}):
            try:
                notify(f"{device.upper()} jobs run in the {self._sandbox_for(device)} sandbox.")
            except HostError as failure:
                failures.append(failure)
                notify(f"{device.upper()} jobs have no sandbox.")
        if not self._chosen:
            raise failures[0]

    def _sandbox_for(self, device: Device) -> str:
        """Chosen once, so that `auto` can't sink to a weaker one when an engine stops."""
        if device not in self._chosen:
            notices: list[str] = []
            chosen = choose_sandbox(self._sandbox, device, notices.append)
            if not chosen.isolates and self._sandbox != chosen.name:
                message = f"{' '.join(notices)} To work anyway, pass --sandbox process."
                raise ErrorCode.sandbox_failed(message)
            self._chosen[device] = chosen.name
        return self._chosen[device]

    def admit(self, job: Job) -> Job:
        asked = job.hparams
        offered = min(self._benchmarks, key=lambda own: len(list(_excesses(asked, own))))
        if keys := list(_excesses(asked, offered)):
            needed = "--hparams rehearsal" if job.mode == "rehearse" else "the same --hparams"
            raise ErrorCode.not_allowed(
                f"This worker doesn't allow the job's {', '.join(keys)}. "
                f"Its operator can start it with {needed}."
            )
        if job.sandbox not in ("auto", sandbox := self._sandbox_for(asked.device)):
            raise ErrorCode.not_allowed(f"This worker judges only in the {sandbox} sandbox.")
        # Which GPUs to use, and how much of the disk, is the operator's business.
        own = {
            "docker": asked.docker.model_copy(update={"gpu_ids": offered.docker.gpu_ids}),
            "reference": asked.reference.model_copy(
                update={"cache_size": offered.reference.cache_size}
            ),
        }
        return replace(job, hparams=asked.model_copy(update=own), sandbox=sandbox)


def _excesses(asked: Hparams, offered: Hparams) -> Iterator[str]:
    yield from (key for key in _SAME if getattr(asked, key) != getattr(offered, key))
    yield from (key for key in _DEADLINES if getattr(asked, key) > getattr(offered, key))
    for key, limit in offered.docker.model_dump(exclude=_PLACEMENT).items():
        if getattr(asked.docker, key) > limit:
            yield f"docker.{key}"
    if not set(asked.static_check.allowed) <= set(offered.static_check.allowed):
        yield "static_check.allowed"
    if not set(asked.static_check.forbidden) >= set(offered.static_check.forbidden):
        yield "static_check.forbidden"
