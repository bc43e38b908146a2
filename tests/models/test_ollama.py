"""A real Ollama server, started on a port of its own, with SmolLM2 imported from safetensors.

It needs `ollama` on the PATH, and a few GB of memory and 13 GB of temporary disk.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import requests

from addons.models import local
from addons.models.providers import connect
from addons.streaming import Streaming
from addons.tools.calculator import calculator
from hello_agents import TEXT_PROMPT, Agent, ProviderError
from tests.support.command import command
from tests.support.services import need
from tests.support.streams import texts

pytestmark = pytest.mark.real_model
# top_k 1 makes every run the same. One thread, because two wait for each other on a busy machine.
SETTINGS = {"top_k": 1, "num_thread": 1, "num_ctx": 2048, "num_predict": 100}
PROMPT = (  # shown only a made-up tool, a model this small makes up a name for the calculator
    TEXT_PROMPT[0],
    "Subtract 977 from 5310.",
    '[TOOL_CALL:calculator:{"expression": "5310 - 977"}]',
    "Result of calculator: 4333",
    "5310 - 977 is 4333.",
)


@pytest.fixture(scope="module")
def address():
    program = need(shutil.which("ollama"), "ollama on the PATH")
    weights = local._find(local.DEFAULT_MODEL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:  # pytest would keep its gigabytes
        own = {"HOME": folder, "OLLAMA_MODELS": f"{folder}/models", "OLLAMA_HOST": host}
        env = os.environ | own | {"OLLAMA_NO_CLOUD": "1"}
        server = subprocess.Popen([program, "serve"], env=env)
        try:
            wait_for(server, host)
            write_modelfile(Path(folder), weights)
            create = [program, "create", "smol", "--quantize", "q8_0"]
            subprocess.run(create, env=env, cwd=folder, check=True, timeout=900)
            yield f"http://{host}"
        finally:
            server.terminate()  # it stops its own children
            server.wait(60)


def wait_for(server, host):
    deadline, direct = time.monotonic() + 120, {"no_proxy": "127.0.0.1"}
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return requests.get(f"http://{host}/api/version", timeout=60, proxies=direct)
        except requests.ConnectionError:
            time.sleep(0.1)
    return pytest.fail("Ollama did not start")


def write_modelfile(folder, weights):
    shutil.copytree(weights, folder / "weights")  # Ollama refuses the cache's symbolic links
    lines = ["FROM ./weights", *(f"PARAMETER {name} {n}" for name, n in SETTINGS.items())]
    (folder / "Modelfile").write_text("\n".join(lines), encoding="utf-8")


@pytest.fixture(autouse=True)
def settings(address, no_real_provider):
    os.environ["OLLAMA_BASE_URL"] = address


@pytest.mark.parametrize("addons", [[], [Streaming()]], ids=["whole", "streamed"])
def test_native_tools_get_a_400(addons):
    with pytest.raises(ProviderError, match=r"HTTP 400.*does not support tools"):
        Agent(connect("ollama/smol", protocol="native"), [calculator], addons).run("Hi.")


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_the_agent_changes_to_text_and_uses_its_tool(streamed):
    model, events = connect("ollama/smol", prompt=PROMPT), []
    agent = Agent(model, [calculator], [Streaming(events.append)] * streamed, max_steps=4)
    run = agent.run("What is 1234 * 5678?")
    print(json.dumps(run.messages, indent=1))
    assert model.protocol == "text"
    assert "7006652" in [message["content"] for message in run.messages]
    assert "7006652" in run.answer.replace(",", "")
    assert run.usage["completion_tokens"] > 0
    assert (len(texts(events)) > 4) == streamed
    assert "TOOL_CALL" not in "".join(texts(events))


def test_doctor(tmp_path):
    done = command("doctor", "--model", "ollama/smol", cwd=tmp_path, timeout=600)
    print(done.stdout)
    assert re.search(r"Tool call +works, as text", done.stdout)
    assert done.returncode == 0


def test_doctor_names_a_model_that_the_server_lacks(tmp_path):
    done = command("doctor", "--model", "ollama/other", cwd=tmp_path)
    assert (done.returncode, "Check the model's name" in done.stdout) == (1, True)
