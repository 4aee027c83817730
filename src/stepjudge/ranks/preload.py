"""Importing this does the slow part of a launcher's start, so that its forks share the work."""

import gc

# Importing torch makes a million objects and no garbage. Collecting meanwhile costs a second.
gc.disable()

import os  # noqa: E402
from contextlib import suppress  # noqa: E402

import torch.distributed.fsdp  # noqa: E402
import torch.distributed.tensor.parallel  # noqa: E402, F401
import transformers  # noqa: E402

from stepjudge.ranks.launcher import launch  # noqa: E402

__all__ = ["launch"]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
with suppress(Exception):  # The launcher says what is wrong with a model.
    _folder = os.environ["STEPJUDGE_MOUNT_MODEL"]
    _config = transformers.AutoConfig.from_pretrained(_folder, trust_remote_code=False)
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(_config)]  # It imports the model's module.
