import os
import secrets
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from stepjudge.sandbox.docker import DockerSandbox
from stepjudge.store.database import open_database
from stepjudge.store.transactions import Store
from tests.missing_programs import skip_without_programs
from tests.preloaded import preloading
from tests.support import need

ENGINE = os.environ.get("DOCKER_HOST")
POSTGRES = os.environ.get("STEPJUDGE_TEST_POSTGRES")
OWN_PATH = os.environ.get("PYTHONPATH", "")
PRELOADED_PATH = pytest.StashKey()


def pytest_configure(config):
    skip_without_programs(config)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """In a hook, so that it holds for fixtures of every scope."""
    if PRELOADED_PATH not in (stash := item.config.stash):
        stack = ExitStack()
        item.config.add_cleanup(stack.close)
        stash[PRELOADED_PATH] = stack.enter_context(preloading())
    cold = item.get_closest_marker("cold") or item.path.parent.name in ("sandbox", "gpu")
    if path := OWN_PATH if cold else stash[PRELOADED_PATH]:
        os.environ["PYTHONPATH"] = path
    else:
        os.environ.pop("PYTHONPATH", None)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Each worker has a state folder of its own, but they share the references and the limits."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = tmp_path_factory.mktemp("home")
    for name in ("references", "limits"):
        (shared / name).mkdir(exist_ok=True)
        (folder / name).symlink_to(shared / name)
    with pytest.MonkeyPatch.context() as patch:
        # No test may reach the caller's own database, validator or keys.
        for name in (
            "DATABASE_URL",
            "URL",
            "TOKEN",
            "API_KEY",
            "REVIEW_KEY",
            "TRUSTED_NAMES",
            "WEBHOOK_URL",
        ):
            patch.delenv(f"STEPJUDGE_{name}", raising=False)
        for name in ("EVAL_AUTH_TOKEN", "STEPJUDGE_LOG_LEVEL", "STEPJUDGE_LOG_FORMAT"):
            patch.delenv(name, raising=False)
        patch.setenv("STEPJUDGE_HOME", str(folder))
        # Only tests that ask for an engine get to see one.
        patch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")
        yield folder


@pytest.fixture
def named_engine(monkeypatch):
    if ENGINE:
        monkeypatch.setenv("DOCKER_HOST", ENGINE)


@pytest.fixture
def engine(named_engine):
    """The engine that DOCKER_HOST names, with a current CPU image."""
    need(not ENGINE and "DOCKER_HOST names no engine to test with. See .ci/with-docker")
    sandbox = DockerSandbox("cpu")
    need(sandbox.obstacle())
    return sandbox.engine.api


@pytest.fixture
def cards(monkeypatch):
    from tests.sandbox.stand_in_nvml import stand_in_for_nvml

    return stand_in_for_nvml(monkeypatch)


@pytest.fixture
def fresh_home(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPJUDGE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(params=["sqlite", "postgres"])
def new_database(request, tmp_path):
    """Makes an empty database of each kind in turn, and gives its URL."""
    if request.param == "sqlite":
        yield lambda: f"sqlite:///{tmp_path}/{secrets.token_hex(4)}.db"
        return
    need(not POSTGRES and "STEPJUDGE_TEST_POSTGRES names no server. See .ci/with-postgres")
    address, names = sa.make_url(POSTGRES).set(drivername="postgresql+psycopg"), []
    server = sa.create_engine(address, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)

    def create():
        names.append(f"test_{secrets.token_hex(8)}")
        with server.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {names[-1]}")
        return address.set(database=names[-1]).render_as_string(hide_password=False)

    yield create
    with server.connect() as connection:
        for name in names:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
def store(database_url, tmp_path):
    with open_database(database_url, tmp_path) as engine:
        yield Store(engine)


@pytest.fixture
def competition(store, monkeypatch):
    from tests.validator.scripted import ScriptedCompetition

    return ScriptedCompetition(store, monkeypatch)
