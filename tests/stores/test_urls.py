import os
import sys
from pathlib import Path

import pytest

from addons.apps.cli import main
from addons.sessions import FolderStore, SessionError, Sessions, open_store
from tests.support.command import command
from tests.support.server import calling, native


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("where", ["C:/saved", "a:b", "notes:2026", "redis", Path("redis:")])
def test_anything_else_is_a_folder(where):
    assert isinstance(open_store(where), FolderStore)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mysql://root:pw@127.0.0.1/db", "doesn't begin with"),
        ('"postgresql://u:pw@127.0.0.1:1/db"', "Is there a quote"),
        ("jdbc:postgresql://127.0.0.1:1/db", "doesn't begin with"),
        ("postgresql//u:pw@127.0.0.1:1/db", "doesn't begin with"),
        ("host=127.0.0.1 password=pw", "doesn't begin with"),
        ("sqlite3:///a.db", "doesn't begin with"),
        ("redis+tls://:pw@127.0.0.1:1", "doesn't begin with"),
        ("redis://:pw@127.0.0.1:1?ssl=true", "unknown option.*'ssl'"),
        ("redis://:pw＃@127.0.0.1:1", "percent-encode"),
        ("redis://:pw＠127.0.0.1:1", "percent-encode"),
        ("redis://:a[pw]b@127.0.0.1:1", "percent-encode"),
        ("sqlite://two.db", "Write sqlite:///relative.db"),
        ("sqlite:one.db", "Write sqlite:///relative.db"),
        ("sqlite:///:memory:", "Write sqlite:///relative.db"),
    ],
)
def test_a_wrong_url_never_becomes_a_folder(url, words):
    with pytest.raises(ValueError, match=words) as error:
        Sessions(url)
    assert (list(Path().iterdir()), "pw" in str(error.value)) == ([], False)


def test_a_file_that_is_no_database_is_named_and_left_alone():
    Path("notes.db").write_bytes(b"my notes\n" * 200)
    with pytest.raises(SessionError, match=r"notes\.db: file is not a database"):
        Sessions("sqlite:///notes.db")
    assert Path("notes.db").read_bytes() == b"my notes\n" * 200


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
def test_a_new_database_is_for_its_owner_only():
    files = Sessions("sqlite:///a.db").store.files[:3]
    assert {file.stat().st_mode & 0o077 for file in files if file.exists()} == {0}


@pytest.mark.parametrize(("extra", "library"), [("postgres", "psycopg"), ("redis", "redis")])
def test_a_missing_library_names_its_extra(extra, library, monkeypatch):
    monkeypatch.delitem(sys.modules, f"addons.stores.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=rf'pip install -e "\.\[{extra}\]"'):
        Sessions(f"{extra}://127.0.0.1:1")


@pytest.mark.slow
def test_the_command_moves_a_session_to_a_database_which_tools_cannot_read(serve, capsys):
    server = serve(["One.", calling(native("read_file", {"path": "s.db-wal"})), "Two."])
    command("--session", "s", "Hi.", cwd=".", server=server)
    assert main(["sessions", "copy", "--to", "sqlite:///s.db"]) == 0
    assert capsys.readouterr().out == "Sessions copied: 1\n"
    flags = "--session", "s", "--store", "sqlite:///s.db", "--root", "."
    assert command(*flags, "More.", cwd=".", server=server).stdout == "Two.\n"
    sent = [message["content"] for message in server.requests[-1]["messages"]]
    assert "One." in sent and "private" in sent[-1]


@pytest.mark.slow
def test_the_store_may_be_named_in_the_env_file(serve):
    Path(".env").write_bytes(b"HELLO_AGENTS_STORE=sqlite:///s.db\r\n")
    command("--session", "s", "Hi.", cwd=".", server=serve())
    assert Sessions("sqlite:///s.db").list() == ["s"]
    assert command("sessions", cwd=".").stdout == "s\n"


@pytest.mark.slow
def test_the_flag_or_the_variable_replaces_a_prototypes_own_store(serve):
    imports = "from addons.sessions import Sessions\nfrom hello_agents import *\n"
    Path("a.py").write_text(imports + "agent = Agent(LLM(), [], [Sessions('own')])", "utf-8")
    flags = "--agent", "a.py", "--session", "s", "--store", "sqlite:///s.db"
    command(*flags, "Hi.", cwd=".", server=serve())
    env = {"HELLO_AGENTS_STORE": "sqlite:///s.db"}
    command("--agent", "a.py", "--session", "t", "Hi.", cwd=".", server=serve(), env=env)
    assert (Sessions("sqlite:///s.db").list(), Sessions("own").list()) == (["s", "t"], [])
