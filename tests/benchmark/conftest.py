import json

import pytest

from tests.benchmark.models import TASK


@pytest.fixture
def describe(tmp_path):
    import torch

    from stepjudge.benchmark.model import describe_model

    def layout(config, **changes):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return describe_model(TASK.model_copy(update=changes), tmp_path)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in a real trial. Threads only stall each other on so little.
    yield layout
    torch.set_num_threads(threads)
