import json

import pytest

from stepjudge.contract.source import Source, read_source
from stepjudge.static_check.local_rank import rank_from_device
from tests.support import STARTERS, cli, submission


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("first = device.index == 0", 1),
        ("stage = device.index\nlayers = model.layers[stage * 7 :]", 2),
        ("r = int(device.index or 0)\nif r < 3:\n    pass", 2),
        ("r = device.index if device.index is not None else 0\nown = spans[r]", 2),
        ("self.r = torch.cuda.current_device()\ndist.send(x, self.r + 1)", 2),
        ("PipelineStage(part, device.index, 4, device)", 1),
        ("r = int(os.environ['LOCAL_RANK'])\nlast = r == 3", 2),
        ("own = spans[int(os.environ.get('LOCAL_RANK', 0))]", 1),
        ("dist.broadcast(x, src=self.device.index)", 1),
    ],
)
def test_a_rank_that_comes_from_the_device_is_noticed(code, line):
    (notice,) = rank_from_device(Source("train.py", code))
    assert notice.startswith(f"train.py:{line}: ") and "get_rank()" in notice


@pytest.mark.parametrize(
    "code",
    [
        "DDP(model, device_ids=[device.index], output_device=device.index)",
        "local_rank = device.index if device.index is not None else 0\nset_device(local_rank)",
        "name = f'cuda:{device.index}'",
        "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))",
        "after = names.index('a') + 1",
        *(read_source(path).text for path in sorted(STARTERS.glob("train*.py"))),
    ],
    ids=lambda code: code[:30],
)
def test_naming_a_device_is_not(code):
    assert rank_from_device(Source("train.py", code)) == []


def test_check_notes_it_only_on_an_isolated_link_and_refuses_nothing(tmp_path):
    (file := tmp_path / "train.py").write_text(submission("last = device.index == 3"))
    done = cli("check", file, "--hparams", "production")
    assert done.returncode == 0 and "\nNote: train.py:" in done.stdout
    for name, count in ("production", 1), ("hparams", 0):
        found = json.loads(cli("check", file, "--hparams", name, "--json").stdout)
        assert (found["success"], len(found["diagnostics"]["notices"])) == (True, count)
