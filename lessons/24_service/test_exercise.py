"""The check for lesson 24. Run it with: pytest lessons/24_service -x"""

from contextlib import contextmanager, suppress

import pytest

from addons.sessions import SessionBusy, SessionLost

SHIPPED = ["addons.stores.leased", "addons.stores.sql", "addons.stores.sqlite"]
ONE, TWO = {"n": 1}, {"n": 2}


@pytest.fixture
def process(exercise, tmp_path):
    """process() is one more store on the same file. They share a clock, `process.now`."""

    def process():
        return exercise.Database(tmp_path / "sessions.db", lambda: process.now)

    process.now = 1000
    return process


def works(action, *arguments):
    try:
        action(*arguments)
    except SessionBusy:
        return False
    return True


def after_first_transaction(store, interruption):
    """Another process gets its turn at the worst moment."""
    real, waiting = store.transaction, [interruption]

    @contextmanager
    def transaction():
        with real() as tables:
            yield tables
        if waiting:
            waiting.pop()()

    store.transaction = transaction


def test_a_holder_can_append(process):
    with process().hold("s") as append:
        append([ONE, TWO])
    assert process().load("s") == [ONE, TWO], "Add each entry, in order, with tables.add."


def test_a_second_process_is_refused_until_the_first_leaves(process):
    with process().hold("s"):
        process.now += 14
        assert not works(process().take, "s", "B"), "Raise SessionBusy while a lease runs."
        assert works(process().take, "other", "B"), "Each session has a lease of its own."
    assert works(process().take, "s", "B"), "After release, the session is free at once."


def test_a_dead_holder_blocks_only_for_its_lease(process):
    process().take("s", "A")
    process.now += 16
    assert works(process().take, "s", "B"), "A died, and its lease has run out by self.clock()."
    assert not works(process().take, "s", "C"), "B's lease runs from the time of its take."


def test_each_append_renews_the_lease(process):
    process().take("s", "A")
    process.now += 10
    process().append("s", "A", [ONE])
    process.now += 10
    assert not works(process().take, "s", "B"), "A is at work. Renew its lease at each append."
    process.now += 6
    assert works(process().take, "s", "B"), "Renew from now, and not from the old end."


def test_a_slow_holder_goes_on_if_nobody_took_over(process):
    process().take("s", "A")
    process.now += 60
    assert works(process().append, "s", "A", [ONE]), "Nobody came. Ask who holds it, not when."


@pytest.mark.parametrize("has_left", [False, True])
def test_a_holder_that_wakes_up_late_cannot_write(process, has_left):
    process().take("s", "A")
    process.now += 60
    process().take("s", "B")
    if has_left:
        process().release("s", "B")
    with suppress(SessionLost):
        process().append("s", "A", [ONE])
        pytest.fail("B took over, so A's append must raise SessionLost, also once B has left.")
    assert process().load("s") == [], "Nothing of a late holder's may be stored."


def test_a_late_holder_releases_nothing(process):
    process().take("s", "A")
    process.now += 60
    process().take("s", "B")
    process().release("s", "A")
    assert not works(process().take, "s", "C"), "As it left, A dropped B's lease."
    process().release("s", "B")
    process().release("s", "A")  # there is no lease now, and that is no error


def test_nobody_gets_in_between_a_look_and_a_take(process):
    store, won = process(), []
    after_first_transaction(store, lambda: won.append(works(process().take, "s", "B")))
    store.take("s", "A")
    assert won == [False], "Both got the session. Look and set in one transaction."


def test_nobody_gets_in_between_a_check_and_a_write(process):
    store, seen = process(), []

    def take_over():
        process.now += 60
        process().take("s", "B")
        seen.extend(process().load("s"))

    store.take("s", "A")
    after_first_transaction(store, take_over)
    works(store.append, "s", "A", [ONE, TWO])
    assert process().load("s") == seen, "A wrote after B took over. Use one transaction for all."
