"""The command, in real processes with real signals."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command import command
from tests.support.served import Gate, serving
from tests.support.server import calling, native
from tests.support.services import until

pytestmark = pytest.mark.slow
S = "/v1/sessions/s"
AGENT = """
import time
from pathlib import Path
from hello_agents import LLM, Agent

def pay():
    with open("ledger", "a", encoding="utf-8") as ledger:
        ledger.write("paid ")
    while not Path("go").exists():
        time.sleep(0.02)
    return "receipt"

agent = Agent(LLM(), [pay])
"""


@pytest.fixture
def prototype(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT, encoding="utf-8")
    return "--agent", "agent.py"


def test_by_default_it_has_only_a_calculator_and_is_on_loopback(serve, tmp_path):
    model = serve([calling(native("calculator", {"expression": "6 * 7"})), "42"])
    with serving(cwd=tmp_path, server=model) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.chat().json()["choices"][0]["message"]["content"] == "42"
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["calculator"]


def test_a_write_waits_for_a_decision_over_http(serve, tmp_path):
    model = serve([calling(native("write_file", {"path": "a.txt", "content": "A"})), "Written."])
    with serving("--root", ".", cwd=tmp_path, server=model) as server:
        [request] = server.post(S, task="Write.", wait=True).json()["approvals"]
        assert not (tmp_path / "a.txt").exists()
        server.post(f"{S}/approvals/{request['id']}", allow=True, wait=True)
    assert (tmp_path / "a.txt").read_bytes() == b"A"


def test_it_refuses_to_start_open_to_others_or_on_a_taken_port(serve, tmp_path):
    options = {"cwd": tmp_path, "server": serve()}
    for host in "0.0.0.0", "::", "":
        assert "needs a token" in command("serve", "--host", host, **options).stderr
    env = {"HELLO_AGENTS_SERVER_TOKEN": ""}
    assert "token is empty" in command("serve", "--port", 0, env=env, **options).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("serve", "--port", taken.getsockname()[1], **options)
    assert (done.returncode, "Can't listen" in done.stderr) == (1, True)


def test_the_token_may_be_in_the_env_file(serve, tmp_path):
    (tmp_path / ".env").write_bytes(b"HELLO_AGENTS_SERVER_TOKEN=s3cret\r\n")
    with serving(cwd=tmp_path, server=serve()) as server:
        assert server.chat().status_code == 401
        assert server.get("/v1/models", headers={"Authorization": "Bearer s3cret"}).ok


@pytest.mark.skipif(os.name == "nt", reason="needs SIGTERM")
def test_on_sigterm_runs_stop_where_another_server_resumes_them(serve, tmp_path, prototype):
    gate = Gate()
    model = serve([calling(native("pay")), gate.then("Too late."), "Paid.", "Hello."])
    with serving(*prototype, cwd=tmp_path, server=model) as server, ThreadPoolExecutor() as pool:
        server.post(S, task="Pay.")
        until((tmp_path / "ledger").exists)
        next(events := server.events())
        chat = pool.submit(server.chat)
        assert gate.is_reached()
        server.process.terminate()
        assert chat.result().status_code == 503  # the model is not waited for
        assert server.get("/health").status_code == server.chat().status_code == 503
        (tmp_path / "go").touch()  # the tool is
        assert [*events][-1]["data"]["reason"] == "the server is stopping"
        assert (server.process.wait(60), server.process.stderr.read()) == (0, "")
    gate.opened.set()
    with serving(*prototype, cwd=tmp_path, server=model) as server:
        assert server.post(S, wait=True).json()["answer"] == "Paid."
        assert model.requests[-1]["messages"][-1]["content"] == "receipt"
        path = f"/v1/sessions/{chat.result().headers['X-Session-Id']}"
        assert server.post(path, wait=True).json()["answer"] == "Hello."
    assert (tmp_path / "ledger").read_bytes() == b"paid "


def test_two_servers_on_postgres_survive_the_loss_of_one(serve, tmp_path, prototype, postgres_url):
    model = serve([calling(native("pay")), "I will check."])
    flags, options = (*prototype, "--store", postgres_url), {"cwd": tmp_path, "server": model}
    with serving(*flags, **options) as first, serving(*flags, **options) as second:
        first.post(S, task="Pay.")
        until((tmp_path / "ledger").exists)
        first.process.kill()
        assert second.post(S).status_code == 409  # until the lease runs out
        assert [*second.events()][-1]["data"]["status"] == "paused"
        assert second.post(S, wait=True).json()["answer"] == "I will check."
    assert "outcome unknown" in model.requests[-1]["messages"][-1]["content"]
    assert (tmp_path / "ledger").read_bytes() == b"paid "


@pytest.mark.skipif(os.name == "nt", reason="needs SIGINT")
def test_a_second_ctrl_c_does_not_wait_for_the_tool(serve, tmp_path, prototype):
    with serving(*prototype, cwd=tmp_path, server=serve([calling(native("pay"))])) as server:
        server.post(S, task="Pay.")
        until((tmp_path / "ledger").exists)
        server.process.send_signal(signal.SIGINT)
        until(lambda: server.get("/health").status_code == 503)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 130
        assert "Traceback" not in server.process.stderr.read()
