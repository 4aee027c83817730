import threading

import httpx
import pytest
import uvicorn

from stepjudge.api.app import create_app
from stepjudge.api.server import configure, listen


@pytest.fixture
def app(store):
    return create_app(store)


@pytest.fixture
def api(app):
    """A client of a real uvicorn, which runs in a thread and so sees the competition's time."""
    server = uvicorn.Server(configure(app))
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            with httpx.Client(base_url=url, timeout=120, limits=limits) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def token(competition):
    def headers(name):
        competition.miner(name)
        return {"Authorization": f"Bearer {competition.tokens[name]}"}

    return headers
