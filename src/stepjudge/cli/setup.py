"""`stepjudge setup`."""

import json

from stepjudge import paths
from stepjudge.cli import common
from stepjudge.contract.text import one_line, plain

_LISTED = 20


def setup(
    hparams: common.HparamsName = common.DEFAULT_HPARAMS, as_json: common.Json = False
) -> None:
    """Fetch a benchmark's model config, tokenizer and corpus, tokenize it, and try the model."""
    from stepjudge.benchmark.assets import files_used, prepare_assets, vocabulary_notices
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.judge.start import alone
    from stepjudge.judge.trial import try_model

    with common.reporting(as_json), showing_phases() as on_phase:
        settings = common.read_hparams(hparams)
        home = paths.home()
        with alone(home, on_phase):
            on_phase("fetching and tokenizing")
            assets = prepare_assets(settings, home)
            used = files_used(settings, assets)
            on_phase("trying the model")
            layout = try_model(settings, assets)
    for notice in vocabulary_notices(settings, assets):
        common.say(notice)
    rows, length = assets.rows().shape
    read = [str(file) for file in used.files]
    left_out = {str(file): reason for file, reason in used.left_out.items()}
    if as_json:
        facts = {"rows": rows, "sequence_length": length, "folder": str(assets.folder)}
        counts = {"parameters": layout.parameters, "active_parameters": layout.active_parameters}
        print(json.dumps(facts | counts | {"read": read, "left_out": left_out}))
        return
    print(plain(f"Ready: {rows:,} rows of {length:,} tokens, in {assets.folder}"))
    print(f"Model: {layout.parameters:,} parameters, {layout.active_parameters:,} active a token")
    _print_some("Read", read)
    _print_some("Left out", [f"{file}: {reason}" for file, reason in left_out.items()])


def _print_some(label: str, lines: list[str]) -> None:
    for line in lines[:_LISTED]:
        print(label, one_line(line, 1000))
    if len(lines) > _LISTED:
        print(f"{label} {len(lines) - _LISTED:,} more. --json lists them all.")
