"""The starter files, with a benchmark's optimizer written into them."""

import re

from stepjudge.hparams.settings import Optimizer
from stepjudge.paths import bundled

_CALL = re.compile(r"(?<=torch\.optim\.)AdamW(\(.*?)lr=.*?betas=\(.*?\)", re.S)


def starter_files(optimizer: Optimizer) -> dict[str, str]:
    """Each one's text, by its name."""
    paths = sorted(bundled("local_test").glob("train*.py"))
    texts = {path.name: path.read_bytes().decode() for path in paths}
    return {name: with_optimizer(text, optimizer) for name, text in texts.items()}


def with_optimizer(text: str, optimizer: Optimizer) -> str:
    if optimizer == Optimizer():
        return text
    if optimizer.name == "sgd":  # torch's fused SGD takes no DTensor.
        text = text.replace(", fused=True", "")
    return _CALL.sub(rf"{optimizer.torch_name}\g<1>{optimizer.arguments}", text)
