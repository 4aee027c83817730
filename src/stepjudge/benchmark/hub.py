"""Turning the Hugging Face hub's failures into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepjudge.contract.errors import ErrorCode, Failure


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
