"""The check for lesson 18. Run it with: pytest lessons/18_react_and_reflection -x"""

import pytest

from addons.models.scripted import Scripted, call
from hello_agents import Agent, Request, Run, text_of

SHIPPED = ["addons.patterns"]


def look() -> str:
    return "It is raining."


def words(request):
    return "\n".join(map(text_of, request.messages))


class Thinker:
    """An agent with the hook. Its model numbers its thoughts, looks once, and then answers."""

    def __init__(self, exercise):
        self.purposes, self.events, self.thoughts = [], [], 0
        self.model = Scripted([self.reply] * 20)
        self.agent = Agent(self.model, [look], system="Be brief.")
        self.agent.hook("model", exercise.think_first)
        self.agent.hook("model", self.observe, layer="observe")
        self.agent.hook("event", lambda run, event: self.events.append(event))

    def observe(self, run, request, proceed):
        self.purposes.append(request.purpose)
        assert len(self.purposes) < 10, (
            "It thinks about thinking, for ever. run.ask passes through your own hook, so give "
            "the question the purpose 'thought', and think only before a 'step'. "
            "Send the step itself with proceed."
        )
        return proceed(request)

    def reply(self, request):
        if request.purpose != "step" or not request.tools:
            self.thoughts += 1
            return f"Idea {self.thoughts}."
        return "Take a coat." if "raining" in words(request) else call("look")

    def requests(self):
        self.run = self.agent.run("Do I need a coat?")
        assert len(self.model.requests) == 4, "Each step is two requests: a thought, then the step."
        return self.model.requests


def test_a_thought_is_asked_for_with_no_tools(exercise):
    first, _, second, _ = Thinker(exercise).requests()
    assert first.tools == [], "Offer no tools with the question, or the model may act at once."
    assert first.messages[-1] == exercise.user(exercise.THINK), "End the question with user(THINK)."
    assert "raining" in words(second), "To think, the model needs all of request.messages."
    assert first.system == "Be brief.", "The question keeps the step's system prompt."


def test_the_step_is_shown_the_thought(exercise):
    thinker = Thinker(exercise)
    step = thinker.requests()[1]
    assert step.messages[-1] == exercise.user(exercise.ACT.format(thought="Idea 1.")), (
        "A thought that isn't in the request changes nothing. End the step's messages with ACT."
    )
    assert exercise.THINK not in words(step), (
        "The step still says 'Don't act yet'. Build new lists, and leave request.messages alone."
    )
    assert step.system == "Be brief.", "Use replace, so that the step keeps its system prompt."
    assert thinker.run.answer == "Take a coat.", (
        "Keep the step's own messages and tools, and return what proceed returns."
    )


def test_the_notes_stay_out_of_the_conversation(exercise):
    thinker = Thinker(exercise)
    thinker.requests()
    assert [m["role"] for m in thinker.run.messages].count("user") == 1, (
        "The user never said that. Put THINK and ACT in the requests, and don't record them."
    )


def test_each_thought_is_announced(exercise):
    thinker = Thinker(exercise)
    thinker.requests()
    told = [event.get("text") for event in thinker.events if event["type"] == "thought"]
    assert told == ["Idea 1.", "Idea 2."], "Call run.emit({'type': 'thought', 'text': thought})."


def test_other_hooks_see_the_question(exercise):
    thinker = Thinker(exercise)
    thinker.requests()
    assert thinker.purposes.count("thought") == 2, (
        "A trace would miss the question. Send it with run.ask, and the purpose 'thought'."
    )


def test_other_requests_pass_untouched(exercise):
    thinker = Thinker(exercise)
    Run(thinker.agent).ask(Request([exercise.user("Sum up.")], purpose="summary"))
    assert [words(request) for request in thinker.model.requests] == ["Sum up."], (
        "A summary needs no thought. Think only if request.purpose is 'step'."
    )


def reflected(exercise, scores, **bounds):
    """Draft N gets the Nth score. Returns what reflect returned, and the model's requests."""
    drafts = {f"Draft {n}.": (score, f"Advice {n}.") for n, score in enumerate(scores, 1)}
    model = Scripted([*drafts, *["One draft too many."] * 9])

    def critic(draft):
        assert draft != "One draft too many.", "Stop at a good draft, or after max_drafts of them."
        assert draft in drafts, "Give the critic the text that ask returned."
        return drafts[draft]

    return exercise.reflect(Agent(model), "Write.", critic, **bounds), model.requests


@pytest.mark.parametrize("score", [10, 8])
def test_a_good_draft_ends_it(exercise, score):
    result, requests = reflected(exercise, [score, 10, 10])
    assert len(requests) == 1, "A score of GOOD_ENOUGH or more needs no revision."
    assert words(requests[0]) == "Write.", "The first prompt is the task itself."
    assert result == (score, "Draft 1."), "Return the pair (score, draft)."


def test_a_revision_is_told_what_was_wrong(exercise):
    result, requests = reflected(exercise, [5, 2, 9])
    assert result == (9, "Draft 3."), "Go on until a draft is good enough, and return that one."
    for n in 1, 2:
        prompt = exercise.REVISE.format(task="Write.", draft=f"Draft {n}.", advice=f"Advice {n}.")
        assert words(requests[n]) == prompt, (
            "A new run remembers nothing. Send REVISE, with the task, the latest draft and the "
            "critic's advice on it."
        )


@pytest.mark.parametrize("most", [1, 4])
def test_the_bound_is_exact(exercise, most):
    _, requests = reflected(exercise, [3] * 9, max_drafts=most)
    assert len(requests) == most, "If no draft is good enough, ask for exactly max_drafts."


def test_the_best_draft_wins(exercise):
    assert reflected(exercise, [3, 7, 5])[0] == (7, "Draft 2."), (
        "A revision can be worse. At the bound, return the best draft, and not the last."
    )


def test_a_score_of_zero_is_still_a_draft(exercise):
    assert reflected(exercise, [0], max_drafts=1)[0] == (0, "Draft 1."), (
        "The only draft is the best one, even with a score of 0."
    )


def test_an_unfinished_run_is_no_draft(exercise):
    agent = Agent(Scripted([call("look")] * 3), [look], max_steps=1)
    try:
        exercise.reflect(agent, "Write.", lambda draft: (10, "Good."))
    except exercise.Stopped:
        return
    pytest.fail("That run ran out of steps. Get each draft with ask, and let its Stopped go up.")
