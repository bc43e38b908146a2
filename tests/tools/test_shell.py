"""Each limit, in the real sandbox, against files and servers that the test sets up."""

import socket
import subprocess
import sys
import time

import pytest
from filelock import FileLock

from addons.models.scripted import Scripted, call
from addons.tools.sandbox import NoSandbox
from addons.tools.shell import Shell
from hello_agents import Agent
from tests.support.command import ROOT

sandboxed = pytest.mark.usefixtures("bubblewrap")
# A daemon, in a session of its own, that holds a lock for as long as it lives.
DAEMON = "(setsid flock alive sh -c 'touch started; sleep 60' &); until [ -e started ]; do :; done"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "my project").mkdir()
    return tmp_path / "my project"


def write(path, text="private"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def all_have_ended(root):
    assert (root / "started").exists()
    with FileLock(root / "alive", timeout=10):
        return True


@pytest.mark.slow
@sandboxed
class TestSandbox:
    def test_commands_and_python_work_in_the_root(self, root):
        script = [call("shell", command="echo 你好 > a; echo b; echo c >&2; exit 3")]
        script += [call("python", code="import requests; print(open('a').read())"), "."]
        run = Agent(Scripted(script), addons=[Shell(root)]).run("Go.")
        assert [m["content"] for m in run.messages[2::2]] == ["b\nc\n[Exit code 3]", "你好"]

    def test_nothing_outside_is_read_or_changed(self, root, tmp_path):
        outside, shared = write(tmp_path / "outside"), write(tmp_path / "shared/file", "shared")
        (root / "link").symlink_to(outside)
        shell = Shell(root, readable=[shared.parent])
        printed = shell.shell(f"cat ../outside link {shared}").content
        assert ("private" in printed, printed.count("No such file")) == (False, 2)
        assert "\nshared" in printed
        shell.shell(f"echo x > ../outside; echo x > link; echo x > {shared}; echo x > ../new")
        assert [path.read_bytes() for path in (outside, shared)] == [b"private", b"shared"]
        assert not (tmp_path / "new").exists()

    def test_only_the_root_and_scratch_space_are_writable(self, root):
        paths = ["/", "/usr", "/etc", "/dev", f"{sys.prefix}/lib", ".", "/tmp"]
        code = f"import os; print(*(os.access(path, os.W_OK) for path in {paths}))"
        assert Shell(root).python(code).content == "False False False False False True True"
        assert "Read-only" in Shell(root, read_only=True).shell("touch a").content

    def test_there_is_no_home_folder(self, root, tmp_path, monkeypatch):
        key = write(tmp_path / "home/.ssh/key")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        assert Shell(root).shell(f"cat ~/.ssh/key {key}").content.count("No such file") == 2
        with pytest.raises(ValueError, match="holds your home folder"):
            Shell(tmp_path)

    def test_there_is_no_network(self, root):
        with socket.create_server(("127.0.0.1", 0)) as server:
            code = f"import socket; socket.create_connection({server.getsockname()}); print('in')"
            assert "ConnectionRefusedError" in Shell(root).python(code).content
            assert Shell(root, unsafe_no_sandbox=True).python(code).content == "in"

    def test_no_secret_is_inherited(self, root, monkeypatch):
        monkeypatch.setenv("ANY_NAME", "private")
        shell = Shell(root, env={"GIVEN": "yes"}, hidden=[root / "traces"])
        for name in ".env", "app/.ENV.local", ".hello-agents/sessions/.env", "traces/a":
            write(root / name)
        printed = shell.shell("env; cat /proc/*/environ; grep -r . .").content
        assert ("private" in printed, "GIVEN=yes" in printed) == (False, True)
        shell.shell("mv .env a; echo x > .env; rm -rf traces .hello-agents")
        assert [(root / name).read_bytes() for name in (".env", "traces/a")] == [b"private"] * 2

    def test_git_can_be_read_but_gets_no_hook(self, root):
        subprocess.run(["git", "init", "-q", root], check=True)
        shell = Shell(root)
        assert shell.shell("touch a; git status --short").content == "?? a"
        shell.shell("echo x > .git/hooks/pre-commit; mv .git old")
        assert ((root / ".git").exists(), (root / ".git/hooks/pre-commit").exists()) == (
            True,
            False,
        )

    def test_git_can_diff_beside_private_files(self, root):
        files = [write(root / name, "old\n") for name in (".env.example", "test.env", "a")]
        subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)
        write(files[-1], "new\n")
        response = Shell(root).shell("git diff")
        assert (response.metadata["exit_code"], "+new" in response.content) == (0, True)
        assert ".env.example" not in response.content

    def test_a_hidden_file_is_not_uncovered_by_a_move(self, root):
        shell = Shell(root, hidden=[write(root / "conf/mcp.json")])
        assert shell.shell("mv conf other; echo x > conf/new; cat conf/new").content[-1] == "x"
        assert "private" not in shell.shell("grep -r . .").content

    def test_a_timeout_ends_the_whole_tree(self, root):
        response = Shell(root, timeout=2).shell(f"{DAEMON}; echo so far; trap '' TERM; sleep 60")
        assert response.error_code == "timeout"
        assert response.content == "Stopped at the limit of 2 seconds.\nso far"
        assert all_have_ended(root)

    def test_nothing_outlives_a_command(self, root):
        assert Shell(root, timeout=30).shell(DAEMON).success
        assert all_have_ended(root)

    def test_nothing_outlives_a_killed_agent(self, root):
        code = "from addons.tools.shell import Shell, sys; Shell(sys.argv[1]).shell(sys.argv[2])"
        with subprocess.Popen(
            [sys.executable, "-c", code, root, f"{DAEMON}; sleep 60"], cwd=ROOT
        ) as p:
            while p.poll() is None and not (root / "started").exists():
                time.sleep(0.02)
            p.kill()
        assert all_have_ended(root)

    def test_memory_is_limited_for_one_process_and_for_all(self, root):
        shell = Shell(root, memory_mb=200, timeout=30)
        assert "MemoryError" in shell.python("b'x' * 300 * 2**20").content
        one = "python -c \"import time; a = b'x' * 90 * 2**20; time.sleep(60)\" &"
        assert "limit of 200 MB" in shell.shell(f"{one * 3} wait").content

    def test_processes_are_limited(self, root):
        response = Shell(root, timeout=30).shell("for n in $(seq 300); do sleep 60 & done; wait")
        assert "limit of 256 processes" in response.content

    def test_output_is_limited(self, root):
        shell = Shell(root, max_output=100, timeout=60)
        text = shell.shell("seq 100000").content
        assert (text[:4], "588,795 bytes" in text, text[-6:]) == ("1\n2\n", True, "100000")
        assert "100,000,000 bytes of output" in shell.shell("yes").content

    def test_odd_commands_and_output(self, root):
        shell = Shell(root)
        assert shell.shell(r"printf '\377'; cat").content == "\ufffd"
        assert "not found" in shell.shell("--version").content
        assert shell.python("#" * 500_000 + "\nprint(1)").content == "1"


def test_with_no_sandbox_it_refuses(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root))
    for options in {}, {"unsafe_no_sandbox": "false"}:
        with pytest.raises(NoSandbox, match=r"not installed.*unsafe_no_sandbox=True"):
            Shell(root, **options)


@pytest.mark.skipif(sys.platform == "win32", reason="writes a shell script")
def test_a_sandbox_that_cannot_start_is_no_sandbox(root, monkeypatch):
    write(root / "bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1").chmod(0o700)
    monkeypatch.setenv("PATH", str(root))
    with pytest.raises(NoSandbox, match="no namespaces"):
        Shell(root)


def test_opting_out_keeps_the_timeout_and_withholds_variables(root, monkeypatch):
    monkeypatch.setenv("ANY_NAME", "private")
    shell = Shell(root, timeout=1, unsafe_no_sandbox=True)
    response = shell.python("import os, time; print(os.getenv('ANY_NAME')); time.sleep(60)")
    assert (response.error_code, "private" in response.content) == ("timeout", False)
    assert shell.shell("echo hi").content == "hi"
    assert (
        shell.shell("a\0b").error_code == shell.shell("a" * 200_000).error_code == "bad_arguments"
    )


@pytest.mark.slow
def test_folders_too_deep_to_search_are_refused(bubblewrap, tmp_path):
    tmp_path.joinpath(*"d" * 201).mkdir(parents=True)
    with pytest.raises(ValueError, match="nested more than 200 deep"):
        Shell(tmp_path)
