"""The check for lesson 21. Run it with: pytest lessons/21_teams -x"""

import pytest

from addons.models.scripted import Scripted
from hello_agents import Agent

SHIPPED = ["addons.patterns"]


def role(exercise, name, on, kind="note", heard=None):
    """A role that publishes its own name, and notes in `heard` what woke it."""
    heard = [] if heard is None else heard

    def action(text):
        heard.append(text)
        assert len(heard) < 50, f"{name} has spoken 50 times. Stop when the board is full."
        return name

    return exercise.Role(name, action, on, [kind])


def inbox_of(exercise, *kinds):
    """One message of each of these types. Their texts are "0", "1" and so on."""
    return [exercise.Message("somebody", kind, str(n)) for n, kind in enumerate(kinds)]


def texts(messages):
    return [message.text for message in messages or []]


def senders(outcome):
    return [message.sender for message in outcome.board]


def test_a_role_takes_what_it_needs(exercise):
    inbox = inbox_of(exercise, "gossip", "objection")
    woke = exercise.take(role(exercise, "writer", ["task", "objection"]), inbox)
    assert texts(woke) == ["1"], "Any one need wakes a role. Return a list of its messages."
    assert texts(inbox) == ["0"], (
        "Remove what you return from the inbox itself, and no more, or it wakes the role again."
    )


def test_half_a_need_takes_nothing(exercise):
    inbox = inbox_of(exercise, "draft", "draft")
    woke = exercise.take(role(exercise, "editor", [("draft", "facts")]), inbox)
    assert woke == [], "A tuple needs one message of each of its types. Until then, return []."
    assert texts(inbox) == ["0", "1"], "A draft must stay in the inbox until its facts have come."


def test_it_takes_the_oldest_of_each_type(exercise):
    inbox = inbox_of(exercise, "facts", "draft", "draft", "facts")
    woke = exercise.take(role(exercise, "editor", [("draft", "facts")]), inbox)
    assert texts(woke) == ["1", "0"], "Take the oldest message of each type, in the need's order."
    assert texts(inbox) == ["2", "3"], "Leave the newer messages for the role's next turn."


def test_it_takes_for_one_need_at_a_time(exercise):
    inbox = inbox_of(exercise, "objection", "task")
    woke = exercise.take(role(exercise, "writer", ["task", "objection"]), inbox)
    assert texts(woke) == ["1"], (
        "Go through role.needs in order, and stop at the first that is met."
    )


@pytest.mark.parametrize(
    ("on", "held", "lacks"),
    [
        (["task", "objection"], [], "task or objection"),
        ([("draft", "facts")], [], "draft and facts"),
        ([("draft", "facts"), "alarm"], ["draft"], "facts or alarm"),
    ],
)
def test_it_says_what_a_role_lacks(exercise, on, held, lacks):
    said = exercise.waits_for(role(exercise, "editor", on), inbox_of(exercise, *held))
    assert said == f"editor waits for {lacks}", (
        f"Expected 'editor waits for {lacks}'. Name only the types that are not in the inbox."
    )


def test_an_answer_ends_the_run(exercise):
    roles = [role(exercise, "writer", ["task"], "answer"), role(exercise, "fan", ["answer"])]
    outcome = exercise.run_team(roles, "Go.")
    assert outcome.board[:1] == [exercise.Message("user", "task", "Go.")], (
        "The board starts with Message('user', 'task', task)."
    )
    assert senders(outcome) == ["user", "writer"], (
        "Publish what role.speak returns. After an answer, nobody speaks."
    )
    assert (outcome.status, outcome.reason) == ("done", ""), "An answer is 'done', with no reason."


def test_a_message_reaches_everybody_who_needs_it(exercise):
    heard = []
    roles = [
        role(exercise, "editor", [("draft", "facts")], "answer", heard),
        role(exercise, "writer", ["task"], "draft"),
        role(exercise, "baker", ["draft"], "facts"),
    ]
    assert senders(exercise.run_team(roles, "Go.")) == ["user", "writer", "baker", "editor"], (
        "The baker and the editor each need the draft, once. Give each role an inbox of its own."
    )
    assert heard == ["writer\n\nbaker"], "Give role.speak all of the messages that take returned."


def test_an_agent_is_told_the_task(exercise):
    model = Scripted(["Fine."])
    editor = exercise.Role("editor", Agent(model), ["draft"], ["answer"])
    exercise.run_team([role(exercise, "writer", ["task"], "draft"), editor], "Write a sign.")
    assert "Write a sign." in str([request.messages for request in model.requests]), (
        "Each turn is a new run, so pass the task: role.speak(task, woke)."
    )


def test_the_first_role_that_can_wake_speaks(exercise):
    roles = [
        role(exercise, "editor", ["draft"], "answer"),
        role(exercise, "writer", ["task"], "draft"),
        role(exercise, "idler", ["task"]),
    ]
    assert senders(exercise.run_team(roles, "Go.")) == ["user", "writer", "editor"], (
        "After each message, start again from the first role in the list."
    )


def test_a_role_does_not_hear_itself(exercise):
    outcome = exercise.run_team([role(exercise, "writer", ["task", "draft"], "draft")], "Go.")
    assert senders(outcome) == ["user", "writer"], (
        "The writer woke again with nothing new. Deliver a message once, and not to its sender."
    )


@pytest.mark.parametrize("bound", [1, 4, 5])
def test_the_bound_is_exact(exercise, bound):
    heard = []
    roles = [
        role(exercise, "writer", ["task", "objection"], "draft", heard),
        role(exercise, "editor", ["draft"], "objection", heard),
    ]
    outcome = exercise.run_team(roles, "Go.", bound)
    assert (len(outcome.board), len(heard)) == (bound, bound - 1), (
        "Stop at exactly max_messages, with the task as one of them, before anybody speaks again."
    )
    assert (outcome.status, outcome.reason) == ("limit", f"max_messages={bound}"), (
        f"A full board is a 'limit', and its reason is 'max_messages={bound}'."
    )


def test_an_answer_in_the_last_place_counts(exercise):
    outcome = exercise.run_team([role(exercise, "writer", ["task"], "answer")], "Go.", 2)
    assert outcome.status == "done", "The last message was an answer. Look for that first."


def test_a_deadlock_says_who_waits_for_what(exercise):
    roles = [
        role(exercise, "writer", ["task"], "draft"),
        role(exercise, "editor", [("draft", "facts")], "answer"),
    ]
    outcome = exercise.run_team(roles, "Go.")
    assert outcome.status == "limit", "Nobody can wake, and there is no answer. Silence is a limit."
    for words in "deadlock", "writer waits for task", "editor waits for facts":
        assert words in outcome.reason, (
            f"The reason lacks {words!r}. Call waits_for with each role and its own inbox."
        )


def test_each_run_starts_with_empty_inboxes(exercise):
    heard = []
    roles = [role(exercise, "writer", ["task"], "draft")]
    roles += [role(exercise, "editor", ["draft"], "answer"), role(exercise, "slow", ["task"])]
    exercise.run_team(roles, "One.")
    roles[2].action = lambda text: heard.append(text) or "Noted."
    exercise.run_team(roles[2:], "Two.")
    assert heard == ["Two."], "A message of the last run was left. Make the inboxes in run_team."
