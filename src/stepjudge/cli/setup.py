"""`stepjudge setup`."""

from stepjudge import paths
from stepjudge.cli import common
from stepjudge.contract.text import plain


def setup(hparams: common.HparamsName = common.DEFAULT_HPARAMS) -> None:
    """Fetch a benchmark's model config, tokenizer and corpus, and tokenize it once."""
    from stepjudge.benchmark.assets import prepare_assets
    from stepjudge.cli.render.progress import showing_phases
    from stepjudge.judge.evaluate import alone

    with common.reporting(), showing_phases() as on_phase:
        settings = common.read_hparams(hparams)
        home = paths.home()
        with alone(home, on_phase):
            on_phase("fetching and tokenizing")
            assets = prepare_assets(settings, home)
    rows, length = assets.rows().shape
    print(plain(f"Ready: {rows:,} rows of {length:,} tokens, in {assets.folder}"))
