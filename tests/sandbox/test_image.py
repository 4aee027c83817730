"""What the image holds, with no engine."""

import io
import shutil
import subprocess
import sys
import tarfile

import pytest

from stepjudge.judge import release
from stepjudge.paths import PACKAGE
from stepjudge.sandbox import image


@pytest.mark.parametrize(
    ("module", "stale"),
    [
        ("contract/views.py", False),
        ("static_check/policy.py", False),
        ("hparams/settings.py", False),
        ("benchmark/corpus.py", False),
        ("judge/verify/limits.py", False),
        ("protocol/messages.py", True),
        ("ranks/trusted/trainer.py", True),
    ],
)
def test_only_the_ranks_code_makes_it_stale_and_all_this_changes_the_release(
    module, stale, tmp_path, monkeypatch
):
    copy = shutil.copytree(PACKAGE, tmp_path / "stepjudge", ignore=shutil.ignore_patterns("*.pyc"))
    for owner in (image, release):
        monkeypatch.setattr(owner, "PACKAGE", copy)
    content, judge = image.content_hash(), release.release_hash.__wrapped__()
    (copy / module).write_text((copy / module).read_text() + "\n")
    assert (image.content_hash() != content) == stale
    assert release.release_hash.__wrapped__() != judge


def test_the_context_has_all_that_ranks_import_and_a_folder_for_each_package(tmp_path):
    image._pack(packed := io.BytesIO(), image.context_files())
    with tarfile.open(fileobj=packed) as archive:
        assert archive.getmember("stepjudge/ranks/journal").mode == 0o755
        archive.extractall(tmp_path, filter="data")
    code = "import stepjudge.parallel, stepjudge.ranks.launcher as module; print(module.__file__)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path)), done.stderr
