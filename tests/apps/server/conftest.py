import pytest

from tests.support.served import Served


@pytest.fixture
def host(tmp_path):
    """host(replies, tools, addons, ...) serves an agent. All of one test share a store."""
    servers = []

    def start(*arguments, store=tmp_path / "sessions", **options):
        servers.append(Served(store, *arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
