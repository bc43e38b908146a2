import os
import shutil
import signal
import time
from types import SimpleNamespace

import pytest
from hypothesis import settings

from hello_agents import LLM
from tests.support.server import Server
from tests.support.services import Postgres, Redis, need
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """The developer's own model and proxy must not reach a test."""
    for name in list(os.environ):
        if name.startswith(("LLM_", "TEMPORAL_", "HELLO_AGENTS_S")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(autouse=True)
def no_vocabulary_download(monkeypatch):
    """Tests, and the processes that they start, estimate tokens and never fetch a vocabulary."""
    monkeypatch.setenv("HELLO_AGENTS_TOKENS", "estimate")


@pytest.fixture
def serve():
    """serve(replies) starts a strict server. `server.llm(...)` is a client for it."""
    servers = []

    def start(replies=(), **options):
        server = Server(replies, **options)
        server.llm = lambda **more: LLM(**{"model": "m", "base_url": server.url, **more})
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.stop()
    assert [fault for server in servers for fault in server.faults] == []


@pytest.fixture
def site():
    """site(pages) starts a web site on loopback."""
    sites = []
    yield lambda pages: sites.append(Site(pages)) or sites[-1]
    for started in sites:
        started.shutdown()
        started.server_close()


@pytest.fixture
def bubblewrap():
    need(shutil.which("bwrap"), "bwrap on the PATH")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'my data' / 'sessions.db'}"


@pytest.fixture
def postgres_url(postgres):
    return postgres.empty()


@pytest.fixture
def redis_url(redis):
    return redis.empty()


@pytest.fixture
def waits(monkeypatch):
    """The kernel's waits between retries, noted and skipped."""
    noted = []
    monkeypatch.setattr("hello_agents.time", SimpleNamespace(time=time.time, sleep=noted.append))
    return noted
