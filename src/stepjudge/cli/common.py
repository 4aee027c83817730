"""Options and behaviour that commands share."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qsl

import typer

from stepjudge import logs, paths
from stepjudge.contract.errors import ErrorCode, Failure
from stepjudge.contract.text import plain

if TYPE_CHECKING:
    from stepjudge.contract.job import Job
    from stepjudge.contract.verdict import Verdict
    from stepjudge.hparams.settings import Hparams
    from stepjudge.store.transactions import Store

DEFAULT_HPARAMS = "cpu"
DEFAULT_URL = "http://127.0.0.1:8080"

File = Annotated[Path, typer.Argument(metavar="FILE", help="The submission.", readable=False)]
HparamsName = Annotated[
    str, typer.Option("--hparams", metavar="NAME|PATH|URL", help="The benchmark's settings.")
]
SandboxName = Annotated[
    str, typer.Option("--sandbox", metavar="NAME", help="auto, docker, bubblewrap or process.")
]
Ranks = Annotated[
    int | None,
    typer.Option(
        "--num-gpus", metavar="N", help="The number of ranks, instead of the benchmark's."
    ),
]
LinkProfile = Annotated[
    str | None,
    typer.Option(
        "--link",
        metavar="PROFILE",
        help="isolated:RATE, shaped:RATE, pcie or unthrottled, instead of the benchmark's.",
    ),
]
Gpu = Annotated[
    str | None,
    typer.Option(
        "--gpu", metavar="NAME", help="A100, H100, H200 or B200.  [default: the benchmark's]"
    ),
]
Evaluator = Annotated[
    str | None,
    typer.Option(
        "--evaluator",
        metavar="URL",
        help="Judge on that worker, with the token in EVAL_AUTH_TOKEN.",
    ),
]
Seed = Annotated[
    str | None,
    typer.Option("--seed", metavar="TEXT", help="It selects the weights and the batches."),
]
Url = Annotated[
    str, typer.Option("--url", metavar="URL", envvar="STEPJUDGE_URL", help="The validator.")
]
Address = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="Where to listen.")]
Port = Annotated[int, typer.Option("--port", min=0, max=65535, help="0 takes a free one.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="The submission.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
LogLevel = Annotated[
    logs.Level,
    typer.Option(envvar="STEPJUDGE_LOG_LEVEL", case_sensitive=False, help="The least to log."),
]
LogFormat = Annotated[
    logs.Form, typer.Option(envvar="STEPJUDGE_LOG_FORMAT", help="json is one object to a line.")
]


def say(text: str, level: int = logging.WARNING) -> None:
    """For people: on stderr, and as plain text whatever it holds. It keeps a JSON log whole."""
    if logs.is_json():
        logs.log.log(level, "%s", plain(text))
    else:
        print(plain(text), file=sys.stderr)


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    """Turn a failure into one message and its owner's exit code."""
    try:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise ErrorCode.judge_failed(str(error)) from error
    except Failure as failure:
        if as_json:
            from stepjudge.contract.verdict import Verdict

            print(Verdict().failed(failure).model_dump_json())
        else:
            say(f"{failure.code}: {failure.message}", logging.ERROR)
        raise typer.Exit(failure.owner.exit_code) from None


def read_hparams(name: str, ranks: int | None = None, link: str | None = None) -> "Hparams":
    from stepjudge.hparams.file import load_hparams, unused_keys
    from stepjudge.hparams.link import Link

    try:
        Link.parse("unthrottled" if link is None else link)
    except ValueError as error:
        raise ErrorCode.invalid_option(f"--link: {error}.") from None
    if name.lower().startswith(("http://", "https://")):
        return _published_hparams(name, ranks, link)
    hparams = load_hparams(name, ranks=ranks, link=link)
    if unused := list(unused_keys(hparams)):
        say(f"Note: these hparams have no effect in stepjudge: {', '.join(unused)}.")
    return hparams


def _published_hparams(url: str, ranks: int | None, link: str | None) -> "Hparams":
    """`url` is a validator's, or that of its /api/benchmark, with or without a season."""
    from stepjudge.client import Client
    from stepjudge.hparams.file import overridden
    from stepjudge.hparams.public import adopt

    address, _, query = url.partition("?")
    client = Client(address.rstrip("/").removesuffix("/api/benchmark"))
    values = client.get("/api/benchmark", dict[str, Any], **dict(parse_qsl(query)))
    return adopt(*overridden(values, client.url, ranks, link), say)


def seed_for(hparams: "Hparams", given: str | None) -> str:
    return str(hparams.benchmark_master_seed) if given is None else plain(given)


def store_run(job: "Job", hparams_name: str, verdict: "Verdict") -> None:
    from stepjudge.store.database import open_database
    from stepjudge.store.history import record_run

    try:
        with open_database(job.hparams.storage.database_url, paths.home()) as engine:
            number = record_run(engine, job.source, hparams_name, verdict)
    except Failure as failure:
        say(f"The verdict was not stored. {failure.message}")
        raise typer.Exit(failure.owner.exit_code) from None
    say(f"Stored as run {number}.")


@contextmanager
def open_store(hparams: "Hparams", *, create: bool = False) -> Iterator["Store"]:
    from stepjudge.store.database import open_database
    from stepjudge.store.transactions import Store
    from stepjudge.validator.restores import warn_of_revived_tokens

    with open_database(hparams.storage.database_url, paths.home(), create=create) as engine:
        store = Store(engine)
        with store.reading() as session:
            warn_of_revived_tokens(session)
        yield store
