"""The starter files, with a benchmark's optimizer written into them."""

import re

from stepjudge.hparams.settings import Optimizer
from stepjudge.paths import bundled

_CALL = re.compile(r"(?<=torch\.optim\.)AdamW(\(.*?)lr=.*?betas=\(.*?\)", re.S)


def starter_files(optimizer: Optimizer) -> dict[str, str]:
    """Each one's text, by its name."""
    paths = sorted(bundled("local_test").glob("train*.py"))
    texts = {path.name: path.read_bytes().decode() for path in paths}
    if optimizer == Optimizer():
        return texts
    call = rf"{optimizer.torch_name}\g<1>{optimizer.arguments}"
    return {name: _CALL.sub(call, text) for name, text in texts.items()}
