"""What is known of the Hugging Face hub without asking it, and its failures as advice."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepjudge.contract.errors import ErrorCode, Failure

_GATED = ("google/gemma", "meta-llama/")


def is_known_gated(name: str) -> bool:
    return name.lower().startswith(_GATED)


def has_token() -> bool:
    """In the environment, or from a login."""
    from huggingface_hub import get_token

    return bool(get_token())


def cached(name: str, file: str) -> Path | None:
    """The folder of a repository whose file the hub's client has fetched before."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # No repository can have that name.
        if isinstance(path := try_to_load_from_cache(name, file), str):
            return Path(path).parent
    return None


@contextmanager
def fetching(what: str, name: str, code: ErrorCode) -> Iterator[None]:
    try:
        yield
    except Failure:
        raise
    except Exception as error:  # The hub's clients wrap errors in many unrelated types.
        if _refused(error):
            advice = (
                "The hub refused it, so it is gated, private or misspelt. If it is gated, accept "
                "its terms on the hub and set HF_TOKEN to a token of that account."
            )
        else:
            first_line = str(error).strip().partition("\n")[0]
            advice = f"It is not a local path, and the hub gave: {first_line or repr(error)}"
        raise code(f"Can't get the {what} {name!r}. {advice}") from error


def _refused(error: BaseException | None) -> bool:
    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", None)
        # `datasets` drops the response that caused its error.
        if status in (401, 403) or type(error).__name__ == "DatasetNotFoundError":
            return True
        error = error.__cause__ or error.__context__
    return False
