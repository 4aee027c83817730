"""Reading an hparams file, with errors that name the key."""

import difflib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.settings import Hparams, Settings
from stepjudge.paths import bundled

_PATH_KEYS = (
    "benchmark_model_name",
    "benchmark_tokenizer_name",
    "benchmark_dataset_name",
    "known_file",
)


def load_hparams(name: str, *, ranks: int | None = None, link: str | None = None) -> Hparams:
    """Read a bundled benchmark by name, or a file by path, and apply command-line overrides."""
    path = _locate(name)
    try:
        values = json.loads(
            path.read_bytes(), object_pairs_hook=_without_duplicates, parse_constant=_no_constant
        )
    except OSError as error:
        raise ErrorCode.invalid_hparams(f"Can't read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise ErrorCode.invalid_hparams(_explain_syntax(path.name, error)) from None
    except UnicodeError:
        message = f"{path.name} is not UTF-8 text. Save it as UTF-8."
        raise ErrorCode.invalid_hparams(message) from None
    except (ValueError, RecursionError) as error:
        raise ErrorCode.invalid_hparams(f"{path.name} is not valid JSON: {error}.") from None
    if not isinstance(values, dict):
        raise ErrorCode.invalid_hparams(f"{path.name} must hold one JSON object.")
    for key in _PATH_KEYS:
        if isinstance(value := values.get(key), str) and value:
            values[key] = _beside(path, value)
    return parse_hparams(*overridden(values, path.name, ranks, link))


def overridden(
    values: dict[str, Any], origin: str, ranks: int | None, link: str | None
) -> tuple[dict[str, Any], str]:
    if ranks is not None and isinstance(values.setdefault("docker", {}), dict):
        values["docker"]["num_gpus"] = ranks
        origin += f" with --num-gpus {ranks}"
    if link is not None:
        values["link"] = link
        origin += f" with --link {link}"
    return values, origin


def parse_hparams(values: dict[str, Any], origin: str) -> Hparams:
    try:
        complete = Hparams.defaults_for(values) | values
        return Hparams.model_validate_json(json.dumps(complete))
    except ValidationError as error:
        lines = [f"{origin}: {_explain(problem)}" for problem in error.errors()]
        raise ErrorCode.invalid_hparams("\n".join(lines)) from None


def may_share_a_link(hparams: Hparams) -> bool:
    """Whether a validator that can't isolate ranks may judge this on a shaped link."""
    own = {"notes", "storage", "review"}
    names = ("cpu", "cpu-bf16", "cpu-deep", "cpu-moe")
    bundled = (load_hparams(name).model_dump(exclude=own) for name in names)
    return hparams.model_dump(exclude=own) in bundled


def unused_keys(settings: Settings, prefix: str = "") -> Iterator[str]:
    """The keys that were given, but are accepted only so that Crusades' files load."""
    for key, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, key), Settings):
            yield from unused_keys(value, f"{prefix}{key}.")
        elif field.description is None and key in settings.model_fields_set:
            yield prefix + key


def all_keys(model: type[Settings] = Hparams, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting, by its dotted name."""
    for key, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from all_keys(field.annotation, f"{prefix}{key}.")
        else:
            yield prefix + key, field


def _locate(name: str) -> Path:
    known = {path.stem: path for path in bundled("hparams").glob("*.json")}
    if name in known:
        return known[name]
    if os.path.lexists(name):  # Unlike Path.exists, this never raises.
        return Path(name)
    raise ErrorCode.invalid_hparams(
        f"There is no hparams file {name!r}. Give a path, or one of: {', '.join(sorted(known))}."
    )


def _beside(hparams: Path, value: str) -> str:
    """A relative path starts at the hparams file. What isn't there is a name, if it can be one."""
    try:
        path = hparams.parent / Path(value).expanduser()
        # In the hub's cache a file is a link, and only the link's name gives its format.
        if path.is_file() and path.suffix and not path.resolve().suffix:
            return str(path.parent.resolve() / path.name)
        return str(path.resolve()) if value.startswith(".") or path.exists() else value
    except (OSError, RuntimeError, ValueError):
        return value


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} appears twice")
        values[key] = value
    return values


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _explain_syntax(name: str, error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not before and not after:
        return f"{name} is empty."
    if after.startswith(("//", "/*", "#")):
        reason = 'it allows no comments. Use the key "notes"'
    elif (before + after[:1]).endswith((",}", ",]")) or re.match(r",\s*[]}]", after):
        reason = "it allows no comma after the last item"
    else:
        reason = f"{error.msg}, column {error.colno}"
    return f"{name}:{error.lineno}: not valid JSON: {reason}."


def _nearest(key: str) -> str:
    used = {name: field.description is not None for name, field in all_keys()}

    def likeness(name: str) -> tuple[float, float]:
        # A right key in the wrong group, or without its prefix, is as likely as a misspelt one.
        given, last = key.rpartition(".")[2].lower(), name.rpartition(".")[2]
        best = max(_ratio(given, last), _ratio(given, re.sub("^(benchmark|eval)_", "", last)))
        return best - (0 if used.get(name, True) else 0.2), _ratio(key, name)

    return max([*used, *Hparams.model_fields], key=likeness)


def _ratio(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}. Did you mean {_nearest(key)!r}?"
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] in ("value_error", "json_invalid"):
        return f"{key}: {problem['ctx']['error']}.".removeprefix(": ")
    return f"{key} is {json.dumps(problem['input'])[:80]}: {problem['msg'].lower()}."
