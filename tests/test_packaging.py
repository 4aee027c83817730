"""The package as users install it, run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from stepjudge.sandbox.image import content_hash
from tests.support import ROOT, cli

pytestmark = pytest.mark.slow

TEMPLATES = list(ROOT.glob("src/stepjudge/api/page/templates/*"))
PAGE = """
from fastapi.testclient import TestClient
from stepjudge import paths
from stepjudge.api.app import create_app
from stepjudge.store.database import open_database
from stepjudge.store.transactions import Store

with open_database(None, paths.home()) as engine:
    client = TestClient(create_app(Store(engine)))
    print(*(client.get(path).status_code for path in ("/", "/page.css", "/icon.svg")))
"""


def run(program, *arguments, **options):
    done = cli(*arguments, program=str(program), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that changes not yet committed are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture
def scripts(tmp_path):
    """A new environment's bin folder. It has this one's libraries, and no stepjudge."""
    folder = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True, umask=0o022)
    (packages,) = folder.glob("lib/python*/site-packages")
    shutil.copytree(
        sysconfig.get_path("purelib"),
        packages,
        ignore=shutil.ignore_patterns("*stepjudge*"),
        copy_function=link_or_copy,
        dirs_exist_ok=True,
    )
    assert cli("-c", "import stepjudge", program=folder / "bin" / "python").returncode == 1
    yield folder / "bin"
    shutil.rmtree(folder)


def install_and_judge(scripts, requirement, folder):
    run(scripts / "python", "-m", "pip", "install", "--no-deps", requirement, umask=0o022)
    stepjudge = scripts / "stepjudge"
    run(stepjudge, "examples", "starters", cwd=folder)
    options = ("--hparams", "tiny", "--sandbox", "bubblewrap", "--json")
    verdict = json.loads(run(stepjudge, "run", "starters/train_pp.py", *options, cwd=folder))
    (stored,) = json.loads(run(stepjudge, "history", "--json", cwd=folder))["runs"]
    assert stored["verdict"] == verdict
    return verdict


def test_a_wheel_built_from_the_source_archive(repository, scripts, tmp_path, fresh_home):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {Path(name).parts[0] for name in names if ".dist-info" not in name} == {"stepjudge"}
    assert install_and_judge(scripts, wheel, tmp_path)["success"]
    assert run(scripts / "python", "-c", PAGE, cwd=tmp_path).split() == ["200"] * 3
    assert {f"stepjudge/api/page/templates/{path.name}" for path in TEMPLATES} <= set(names)
    # It would build the same image as the checkout.
    context = "from stepjudge.sandbox.image import content_hash; print(content_hash())"
    assert run(scripts / "python", "-c", context, cwd=tmp_path).strip() == content_hash()


@pytest.mark.exhaustive
def test_a_git_url(repository, scripts, tmp_path, fresh_home):
    assert install_and_judge(scripts, f"git+{repository.as_uri()}", tmp_path)["success"]
