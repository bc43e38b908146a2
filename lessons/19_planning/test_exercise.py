"""The check for lesson 19. Run it with: pytest lessons/19_planning -x"""

import threading
from contextlib import suppress

import pytest

from addons.models.scripted import Scripted
from hello_agents import Agent, text_of

SHIPPED = ["addons.patterns"]


def fault_in(exercise, text, done=None):
    try:
        exercise.check(exercise.read_plan(text), done or {})
    except ValueError as fault:
        return str(fault)
    return None


def test_a_sound_plan_passes(exercise):
    assert fault_in(exercise, "1. Bake. [needs 2]\n2. Mix.") is None, (
        "This plan is sound. A step may need one that is written below it."
    )
    assert fault_in(exercise, "2. Bake. [needs 1]", {1: "Mixed."}) is None, (
        "A step may need one that is in `done`, from an earlier plan."
    )


def test_a_missing_step_is_named(exercise):
    assert "7" in (fault_in(exercise, "1. Mix.\n2. Bake. [needs 1, 7]") or ""), (
        "There is no step 7, and graphlib would make one up. Raise a ValueError that names it."
    )


def test_a_taken_number_is_named(exercise):
    assert "4" in (fault_in(exercise, "4. Bake.", {4: "Mixed."}) or ""), (
        "Step 4 is done, and this would overwrite its result. Raise a ValueError that names it."
    )


@pytest.mark.parametrize(
    "text", ["5. A [needs 5]", "1. A\n5. B [needs 7]\n6. C [needs 5]\n7. D [needs 6]"]
)
def test_a_cycle_is_named(exercise, text):
    assert "5" in (fault_in(exercise, text) or ""), (
        "Step 5 waits for itself, so it can never start. prepare() finds a cycle, and names it."
    )


def prompts(model):
    return [text_of(request.messages[-1]) for request in model.requests]


@pytest.mark.parametrize(
    ("bad", "done"), [("1. Bake. [needs 7]", {}), ("No.", {}), ("1. Bake.", {1: "Mixed."})]
)
def test_a_bad_plan_goes_back_with_its_fault(exercise, bad, done):
    model, plan = Scripted([bad, "2. Ice."]), None
    with suppress(ValueError):
        plan = exercise.get_plan(Agent(model), "Plan it.", done)
    assert plan == {2: exercise.Step("Ice.", [])}, (
        "Catch the ValueError of both read_plan and check(plan, done), and ask again."
    )
    again = exercise.AGAIN.format(prompt="Plan it.", said=bad, fault=fault_in(exercise, bad, done))
    assert prompts(model) == ["Plan it.", again], (
        "The same question may get the same answer. Send AGAIN, with what was said and its fault."
    )


def test_it_gives_up_on_bad_plans(exercise):
    model = Scripted([*["No."] * exercise.TRIES, "1. Bake."])
    with suppress(exercise.Stopped):
        exercise.get_plan(Agent(model), "Plan it.", {})
        pytest.fail("After TRIES bad plans, raise Stopped.")
    assert len(model.requests) == exercise.TRIES, "Ask exactly TRIES times before you give up."


def carried_out(exercise, text, done):
    """Returns the failures, and what each step was shown. A step whose name has Burn fails."""
    shown = {}

    def work(do, known):
        assert do not in shown, (
            "Run each step once. Lambdas made in a loop all see its last step, so use partial."
        )
        shown[do] = list(known)
        return "FAILED: smoke" if "Burn" in do else "ok"

    try:
        return exercise.carry_out(exercise.read_plan(text), done, work), shown
    except KeyError as number:
        pytest.fail(
            f"Step {number} was looked up, and isn't there. A step starts only when its needs are "
            "in `done`. And leave needs that are done out of the graph, or graphlib hands them out."
        )


def test_steps_run_in_the_order_of_their_needs(exercise):
    done = {}
    failures, shown = carried_out(exercise, "1. Ice [needs 3]\n2. Mix\n3. Bake [needs 2]", done)
    assert list(shown) == ["Mix", "Bake", "Ice"], (
        "Run what get_ready() gives, and call order.done(number) to free the steps that wait."
    )
    assert done == {1: "Ice -> ok", 2: "Mix -> ok", 3: "Bake -> ok"}, (
        "Put each result in `done` under its number, as f'{step.do} -> {said}'."
    )
    assert failures == [], "When every step works, return an empty list."


def test_a_step_sees_only_what_it_needs(exercise):
    _, shown = carried_out(exercise, "1. Mix\n2. Sweep\n3. Bake [needs 1]", {})
    assert shown == {"Mix": [], "Sweep": [], "Bake": ["Mix -> ok"]}, (
        "Call work(step.do, known), where `known` lists the results of that step's needs alone."
    )


def test_a_step_may_need_one_from_an_earlier_plan(exercise):
    _, shown = carried_out(exercise, "2. Bake [needs 1]", {1: "Mix -> ok"})
    assert shown == {"Bake": ["Mix -> ok"]}, (
        "A need that is in `done` holds nothing up, and its result is still passed on."
    )


def test_free_steps_run_at_once(exercise):
    meeting = threading.Barrier(2, timeout=5)

    def work(do, known):
        with suppress(threading.BrokenBarrierError):
            meeting.wait()
        return "ok"

    exercise.carry_out(exercise.read_plan("1. Mix\n2. Sweep"), {}, work)
    assert not meeting.broken, "These steps ran in turn. Give the whole wave to `together`."


def test_a_failure_ends_the_plan_and_keeps_what_worked(exercise):
    done, text = {}, "1. Burn\n2. Mix\n3. Burn more\n4. Ice [needs 1]\n5. Bake [needs 2]"
    failures, shown = carried_out(exercise, text, done)
    assert not {"Ice", "Bake"} & set(shown), "After a wave with a failure, start no other wave."
    assert done == {2: "Mix -> ok"}, (
        "Step 2 worked, and must not be done twice. Keep every success of the wave, and no failure."
    )
    assert sorted(failures) == ["Burn -> FAILED: smoke", "Burn more -> FAILED: smoke"], (
        "Return every failure of the wave, as f'{step.do} -> {said}'."
    )


def oven() -> str:
    return "Hot."


def baker(*plans):
    """An agent whose model gives these plans in turn, and fails at a step whose name has Burn."""
    waiting, parts = list(plans), []

    def reply(request):
        prompt = text_of(request.messages[-1])
        if "Write a plan" in prompt:
            assert not request.tools, "A planner with tools may act. Use without_tools(agent)."
            assert "oven" in prompt, "A plan needs the tools' names. Give plan_prompt the agent."
            assert waiting, (
                "One plan too many. Stop when one works, or after 1 + max_replans. "
                "And give get_plan your `done`, or it refuses a sound plan."
            )
            assert "Done: 1. Mix -> ok" in prompt or not any("Mix" in part for part in parts), (
                "Tell the planner what is done, or it may do it twice. All plans share one `done`."
            )
            return waiting.pop(0)
        if part := prompt.partition("It is: ")[2]:
            assert request.tools, "A step needs its tools. Give do_step the agent itself."
            parts.append(part)
            return "FAILED: smoke" if "Burn" in part else "ok"
        assert not request.tools, "The work is done, so ask for the answer with no tools."
        return "A cake."

    return Agent(Scripted([reply] * 30), [oven])


def test_the_results_become_one_answer(exercise):
    agent = baker("1. Mix\n2. Bake [needs 1]")
    assert exercise.solve(agent, "Make a cake.") == "A cake.", "Return the answer to COMBINE."
    last = prompts(agent.llm)[-1]
    assert all(text in last for text in ["Mix -> ok", "Bake -> ok", "Make a cake."]), (
        "Fill in COMBINE with the task, and every result in `done`."
    )


def test_only_what_is_left_is_planned_again(exercise):
    agent = baker("1. Mix\n2. Burn", "2. Burn more", "2. Bake [needs 1]")
    exercise.solve(agent, "Make a cake.")
    last = [prompt for prompt in prompts(agent.llm) if "Write a plan" in prompt][-1]
    assert "Burn -> FAILED" in last and "Burn more -> FAILED" in last, (
        "Tell the planner of every failure so far, or it may go back to the first bad idea."
    )


@pytest.mark.parametrize("replans", [0, 2])
def test_replanning_has_a_bound(exercise, replans):
    agent = baker(*["1. Burn"] * (1 + replans))
    with suppress(exercise.Stopped):
        exercise.solve(agent, "Make a cake.", replans)
        pytest.fail("No plan worked, so there is no answer. Raise Stopped.")
    assert sum("Write a plan" in prompt for prompt in prompts(agent.llm)) == 1 + replans, (
        "The first plan is no replan. Allow 1 + max_replans plans."
    )
