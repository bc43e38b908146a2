"""What every store must do. A new store joins by adding itself to STORES."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addons.models.scripted import Scripted, call
from addons.sessions import (
    FolderStore,
    MemoryStore,
    SessionBusy,
    SessionError,
    Sessions,
    open_store,
)
from addons.stores.transfer import copy_sessions
from addons.subagents import Subagents
from hello_agents import Agent
from tests.support.services import slow_if_served

STORES = {  # each makes an empty store, and may ask for any fixture
    "folder": lambda request: FolderStore(request.getfixturevalue("tmp_path") / "sessions"),
    "memory": lambda request: MemoryStore(),
    "sqlite": lambda request: open_store(request.getfixturevalue("sqlite_url")),
    "postgres": lambda request: open_store(request.getfixturevalue("postgres_url")),
    "redis": lambda request: open_store(request.getfixturevalue("redis_url")),
}
IDS = ["a", "A", "a ", "a.", "a/b", "a\\b", "../a", "..", "/a", "C:a", "con", "NUL.txt", "a%", "a_"]
IDS += ["会话", "é", "e\u0301", "a\0b", "\udce4", "a\nb", "a\n", "长" * 500, "长" * 499 + "短", "*"]


@pytest.fixture(params=slow_if_served(STORES))
def store(request):
    return STORES[request.param](request)


def said(text):
    return {"role": "user", "content": text}


def put(store, id, *entries):
    with store.hold(id) as append:
        append(list(entries))


def test_an_unknown_session_is_empty_and_holding_does_not_create_it(store):
    assert (store.load("s"), store.ids()) == ([], [])
    with store.hold("s"):
        store.delete("s")
    assert (store.load("s"), store.ids()) == ([], [])


def test_entries_are_readable_at_once_and_in_order(store):
    with store.hold("s") as append:
        append([said("1")])
        assert store.load("s") == [said("1")]
        append([said("2"), said("3")])
        append([said("4")])
    put(store, "s", said("5"))
    assert store.load("s") == [said(n) for n in "12345"]


def test_an_append_is_all_or_nothing(store):
    put(store, "s", said("1"))
    with pytest.raises(TypeError):
        put(store, "s", said("2"), {"type": "bad", (1, 2): "no JSON key"})
    assert store.load("s") == [said("1")]


def test_what_is_stored_is_a_copy(store):
    put(store, "s", entry := said("1"))
    entry["content"] = store.load("s")[0]["content"] = "changed"
    assert store.load("s") == [said("1")]


def test_any_text_survives(store):
    awkward = st.sampled_from('\0\r\n\\"\x85\u2028\u2029\ufeff\udce4\x1c汉😀u')

    @settings(max_examples=40)
    @given(st.text(awkward))
    def check(text):
        put(store, "s", said(text))
        assert store.load("s")[-1] == said(text)

    check()


def test_any_two_ids_are_two_sessions(store):
    for id in IDS:
        put(store, id, said(id))
    assert sorted(store.ids()) == sorted(IDS)
    assert [store.load(id) for id in IDS] == [[said(id)] for id in IDS]


def test_a_second_holder_is_refused_until_the_first_leaves(store):
    with pytest.raises(KeyboardInterrupt), store.hold("s"):
        with pytest.raises(SessionBusy, match="'s' is in use"):
            put(store, "s", said("second"))
        put(store, "other", said("fine"))
        raise KeyboardInterrupt
    put(store, "s", said("later"))
    assert store.load("s") == [said("later")]


def test_of_racing_holders_one_wins(store):
    start, tried = threading.Barrier(8), threading.Barrier(8)

    def race(n):
        start.wait(30)
        try:
            with store.hold("s") as append:
                append([said(str(n))])
                tried.wait(30)
        except SessionBusy:
            tried.wait(30)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(race, range(8)))
    assert len(store.load("s")) == 1


def test_another_thread_may_append_for_the_holder(store):
    with store.hold("s") as append, ThreadPoolExecutor(1) as pool:
        pool.submit(append, [said("1")]).result()
    assert store.load("s") == [said("1")]


def family(store, *ids):
    sessions = Sessions(store)
    for id in ids:
        model = Scripted([call("task", prompt="job"), "child", "parent"])
        Agent(model, addons=[sessions, Subagents()]).run("Go.", session_id=id)
    return sessions


def test_a_fork_has_its_own_future_and_its_own_children(store):
    sessions = family(store, "s")
    before, (_, child) = sessions.load("s"), sessions.list(children=True)
    assert sessions.fork("s", "t") == "t"
    run = Agent(Scripted(["more"]), addons=[sessions]).run("And?", session_id="t")
    assert (sessions.load("s"), sessions.load("t")) == (before, run.log)
    assert run.log[: len(before)] == before
    assert sessions.load("t" + child[1:]) == sessions.load(child)
    assert sessions.load(sessions.fork("s")) == before


def test_a_fork_overwrites_nothing(store):
    sessions = family(store, "s", "t")
    before = {id: store.load(id) for id in store.ids()}
    for old, new, words in ("s", "t", "exists"), ("s", "s", "another id"), ("x", "y", "no session"):
        with pytest.raises(SessionError, match=words):
            sessions.fork(old, new)
    assert {id: store.load(id) for id in store.ids()} == before


def test_delete_takes_the_children_and_no_namesakes(store):
    sessions = family(store, "s", "s2")
    sessions.delete("s")
    assert sessions.list() == ["s2"]
    assert [id.split("/")[0] for id in store.ids()] == ["s2", "s2"]
    with pytest.raises(SessionError, match="no session 's'"):
        sessions.delete("s")


def test_a_running_session_can_be_read_but_not_forked_or_deleted(store):
    sessions = family(store, "s")
    with store.hold("s"):
        for change in sessions.fork, sessions.delete:
            with pytest.raises(SessionBusy):
                change("s")
        assert sessions.load("s")[-1]["content"] == "parent"
    assert len(store.ids()) == 2


def everything(store):
    return {id: store.load(id) for id in store.ids()}


def test_sessions_copy_out_and_back_in_with_their_children(store):
    sessions, other = family(store, "s", "会话\0"), MemoryStore()
    before = everything(store)
    assert (copy_sessions(store, other, "s"), len(other.ids())) == (1, 2)
    assert (copy_sessions(store, other), everything(other)) == (1, before)
    sessions.delete("s")
    assert (copy_sessions(other, store), everything(store)) == (1, before)


def test_a_second_copy_adds_what_is_new_and_overwrites_nothing(store):
    source = family(MemoryStore(), "s")
    copy_sessions(source.store, store)
    put(source.store, "s", said("more"))
    assert (copy_sessions(source.store, store), copy_sessions(source.store, store)) == (1, 0)
    assert everything(store) == everything(source.store)
    put(store, "s", said("here"))
    put(source.store, "s", said("there"))
    with pytest.raises(SessionError, match="has a different session 's'"):
        copy_sessions(source.store, store)
    assert store.load("s")[-1] == said("here")
    with pytest.raises(SessionError, match="no session 'x'"):
        copy_sessions(source.store, store, "x")


def test_a_child_that_is_at_work_keeps_its_whole_family_from_deletion(store):
    sessions = family(store, "s")
    with store.hold(max(store.ids())), pytest.raises(SessionBusy):
        sessions.delete("s")
    assert len(store.ids()) == 2


def test_an_empty_append_changes_nothing(store):
    put(store, "s", said("1"))
    put(store, "s")
    assert store.load("s") == [said("1")]
