import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from addons.models.scripted import Scripted, call
from addons.tools.files import Files
from addons.tools.mcp import MCP
from addons.tools.mcp_config import read_config
from hello_agents import Agent
from tests.support.command import ROOT
from tests.support.services import need

SCRIPT = str(ROOT / "tests/support/mcp_server.py")
STDIO = {"command": sys.executable, "args": [SCRIPT], "env": {"GIVEN": "my-secret-value"}}
slow = pytest.mark.slow  # each server takes a second or two to start
posix = pytest.mark.skipif(sys.platform == "win32", reason="looks for a process with a signal")


def connect(entry, **options):
    return MCP({"mcpServers": {"s": entry}}, **options)


def use(servers, tool, /, **arguments):
    run = Agent(Scripted([call(tool, **arguments), "."]), addons=[servers]).run("Go.")
    return run.log[2]["content"], run.log[2]["_private"]["error_code"]


def is_running(pid):
    try:
        return not os.kill(int(pid), 0)
    except ProcessLookupError:
        return False


@slow
def test_every_page_is_listed_and_every_kind_of_result_is_text(monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "private")
    with connect(STDIO) as servers:
        names = [tool.name for tool in servers.tools]
        assert [use(servers, name)[0] for name in names[8:]] == ["a.b", "a/b", "x" * 99]
        assert [tool.traits for tool in servers.tools[:2]] == [set(), {"writes", "serial"}]
        assert use(servers, "s__echo", name="GIVEN") == ("my-secret-value", None)
        assert use(servers, "s__echo", name="OTHER_API_KEY") == ("unset", None)
        assert use(servers, "s__refuse") == ("Error: refuse", "refused")
        assert use(servers, "s__bad") == ("Error: name is too short", "bad_arguments")
        assert use(servers, "s__data") == ('{"n": 1}', None)
        assert use(servers, "s__picture")[0].splitlines() == [
            "[image/png, about 1,500 bytes, which can't be shown as text]",
            "a note",
            "[A link to more: file:///more]",
        ]


@slow
@posix
def test_two_servers_keep_their_tools_apart_and_end_on_close():
    with MCP({"mcpServers": {"a": STDIO, "b": STDIO}}) as servers:
        pids = {use(servers, f"{name}__pid")[0] for name in "ab"}
        assert [*map(is_running, pids)] == [True, True]
    assert [*map(is_running, pids)] == [False, False]
    assert "closed" in use(servers, "a__pid")[0]


@slow
def test_a_timeout_leaves_the_server_usable_and_a_death_restarts_it():
    with connect(STDIO, timeout=2) as servers:
        before = use(servers, "s__pid")
        assert use(servers, "s__sleep")[1] == "timeout"
        assert use(servers, "s__pid") == before
        words, code = use(servers, "s__die")
        assert (code, words.endswith("out of luck [secret hidden]")) == ("tool_error", True)
        after, code = use(servers, "s__pid")
        assert (code, after == before[0]) == (None, False)


@slow
@posix
def test_servers_end_when_python_exits():
    code = f"""from addons.tools.mcp import MCP
print(MCP({{"mcpServers": {{"s": {STDIO}}}}}).tools[1]().content)"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, timeout=60)
    assert (is_running(done.stdout), done.stderr) == (False, b"")


@slow
@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "no-such-program"}, "no-such-program"),
        ({"command": sys.executable, "args": ["-c", "exit('needs a token')"]}, "needs a token"),
        ({"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}, "in time"),
    ],
)
def test_a_server_that_does_not_start_is_named(entry, words):
    with pytest.raises(ConnectionError, match=f"(?s)server 's'.*{words}"):
        connect(entry, start_timeout=2)


@contextmanager
def http_server(port):
    with subprocess.Popen([sys.executable, SCRIPT, str(port)]) as process, ExitStack() as stack:
        stack.callback(process.kill)
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield


@slow
def test_an_http_server_gets_its_headers_and_may_come_back(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("WORD", "sesame")
    entry = {"url": f"http://127.0.0.1:{port}/mcp?key=private", "headers": {"X-Word": "${WORD}"}}
    with ExitStack() as stack:
        with http_server(port):
            servers = stack.enter_context(connect(entry))
            assert use(servers, "s__echo", name="x-word") == ("sesame", None)
            assert use(servers, "s__die")[1] == "tool_error"
        words, code = use(servers, "s__pid")
        assert (code, "private" in words) == ("tool_error", False)
        with http_server(port):
            assert use(servers, "s__pid")[1] is None


@slow
def test_the_real_filesystem_server(tmp_path):
    npx = need(shutil.which("npx"), "npx on the PATH")
    (folder := tmp_path / "shared").mkdir()
    (tmp_path / "outside").write_text("private", encoding="utf-8")
    settings = {k: v for k, v in os.environ.items() if k.lower().startswith(("npm_", "node_"))}
    args = ["-y", "@modelcontextprotocol/server-filesystem", str(folder)]
    with connect({"command": npx, "args": args, "env": settings}, start_timeout=300) as servers:
        path = str(folder / "a.txt")
        use(servers, "s__write_file", path=path, content="一\ntwo")
        use(servers, "s__edit_file", path=path, edits=[{"oldText": "two", "newText": "2"}])
        assert (folder / "a.txt").read_text(encoding="utf-8") == "一\n2"
        assert use(servers, "s__read_text_file", path=path, head="1") == ("一", None)
        assert use(servers, "s__read_text_file", path=str(tmp_path / "outside"))[1] == "refused"
        tools = Agent(Scripted([]), addons=[servers, Files(folder)]).tools
        assert "writes" in tools["write_file"].traits & tools["s__write_file"].traits


PLAIN = json.dumps({"mcpServers": {"工具": {"command": "a", "args": ["80"]}}}, indent=1)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("mcpServers", "servers").replace("command", "Command").encode(),
        PLAIN.replace('"80"', "80").encode(),
        PLAIN.replace('"80"', '"${UNSET_PORT:-80}"').encode(),
        PLAIN.replace('s": {', 's": {"off": {"disabled": true},').encode(),
    ],
    ids=range(6),
)
def test_settings_as_people_save_them(data, tmp_path):
    (tmp_path / "mcp.json").write_bytes(data)
    [server] = read_config(tmp_path / "mcp.json")
    assert (server.name, server.command, server.args) == ("工具", "a", ["80"])


@pytest.mark.parametrize(
    ("inside", "words"),
    [
        ("", "expected"),
        ('"s": {"command": "C:\\private"}', r"line 1.*path's \\"),
        ('"s": {"command": "a"}, "s": {"command": "private"}', "'s' is there twice"),
        ('"s": {"command": "a", "args": "private"}', "args of the server 's' must be a list"),
        ('"s": "private"', "either a command or a url"),
        ('"s": {"url": "private"}', "must begin with http"),
        ('"s": {"command": "${UNSET_NAME}"}', "needs the variable UNSET_NAME"),
        ('"s": {"url": "http://a", "headers": {"K": "private\\nx"}}', "line break"),
    ],
)
def test_wrong_settings_name_the_cause_and_no_value(inside, words, tmp_path):
    (tmp_path / "mcp.json").write_text(f'{{"mcpServers": {{{inside}}}}}', encoding="utf-8")
    with pytest.raises(ValueError, match=f"mcp.json: .*{words}") as caught:
        MCP(tmp_path / "mcp.json")
    assert "private" not in str(caught.value).partition("mcp.json")[2]
