import threading
from datetime import date

import pytest

from addons.approval import Approval
from addons.budget import Budget
from addons.models.scripted import Scripted, call
from addons.patterns.state_machine import State, StateMachine, position
from addons.patterns.steps import StepFailed
from addons.patterns.workflow import Output, Route, Step, Together, Workflow
from addons.sessions import Sessions
from addons.subagents import Subagents
from addons.truncation import Truncation
from hello_agents import Agent, ProviderError, ToolResponse


def step(name, **inputs):
    return Step(name, lambda value: name, **inputs)


def test_a_chain_passes_values_and_text_stays_text():
    def total(prices: list[float], note: str):
        return {"sum": sum(prices), "note": note}

    read = Step("read", lambda text: {"prices": (1, 2.5), "note": text})
    add = Step("add", total, prices=Output("read", "prices"), note=Output("read", "note"))
    assert Workflow([read, add]).run("{add} $x").answer == '{"sum": 3.5, "note": "{add} $x"}'


def test_branches_overlap_and_an_agent_gets_their_values():
    both, model = threading.Barrier(2, timeout=10), Scripted(["Done."])
    branches = [Step(name, lambda task, n=n: both.wait() * 0 + n) for n, name in enumerate("ab")]
    Workflow([Together(*branches), Step("sum", Agent(model), Add=Output("a"), to=Output("b"))]).run(
        "Go"
    )
    assert model.requests[0].messages[0]["content"] == "Add: 0\n\nto: 1"


@pytest.mark.parametrize("by", ["rule", "model"])
def test_a_route_runs_one_branch(by):
    chooser = (lambda state: state["task"]) if by == "rule" else Agent(Scripted(["no, yes", "No."]))
    flow = [Route("r", chooser, yes=step("a"), no=[step("b"), step("c")])]
    assert Workflow([*flow, Step("end", lambda x: x * 2, x=Output("r"))]).run("no").answer == "cc"


@pytest.mark.parametrize(
    "flow",
    [
        [step("a", value=Output("typo"))],
        [step("a", value=Output("b")), step("b")],
        Together(step("a"), step("b", value=Output("a"))),
        [Route("r", str, x=step("a"), y=step("b")), step("c", value=Output("a"))],
    ],
)
def test_a_value_that_may_be_missing_is_refused_before_anything_runs(flow):
    with pytest.raises(ValueError, match="sure to have only"):
        Workflow(flow)


def test_other_mistakes_in_a_flow_are_refused():
    with pytest.raises(ValueError, match="'a' is taken"):
        Workflow([step("a"), step("a")])
    with pytest.raises(ValueError, match=r"gives valeu to a\(value"):
        step("a", valeu=1)
    with pytest.raises(StepFailed, match="'a' has no 'key'"):
        Workflow([step("a"), step("b", value=Output("a", "key"))]).run("Go")


def test_a_failed_step_is_named_and_a_resume_tries_only_it_again(tmp_path):
    ran = []

    def flaky(value):
        ran.append(value)
        return 1 / (len(ran) - 2)

    flow = Workflow([Step("a", lambda v: ran.append(v)), Step("b", flaky)], [Sessions(tmp_path)])
    with pytest.raises(StepFailed, match=r"'b' failed.*ZeroDivisionError"):
        flow.run("Go", session_id="s")
    assert (flow.run(session_id="s").answer, ran) == ("1.0", ["Go", None, None])


def test_a_step_that_may_have_run_is_never_run_again(tmp_path):
    ran = []

    def pay(value):
        ran.append(value)
        raise KeyboardInterrupt

    flow = Workflow(Step("pay", pay), [Sessions(tmp_path)])
    with pytest.raises(KeyboardInterrupt):
        flow.run("Go", session_id="s")
    for _ in range(2):
        with pytest.raises(StepFailed, match="outcome unknown"):
            flow.run(session_id="s")
    assert ran == ["Go"]


@pytest.mark.parametrize("refuser", [0, 1])
def test_the_workflows_guard_and_a_members_own_both_hold(refuser):
    def pay():
        pytest.fail("It was paid")

    inner, outer = (Approval({"pay": n != refuser}) for n in range(2))
    model = Scripted([call("pay"), lambda request: request.messages[-1]["content"]])
    assert (
        "not allowed" in Workflow(Step("a", Agent(model, [pay], [inner])), [outer]).run("Go").answer
    )


def test_it_draws_itself():
    flow = [Together(step("a"), step('b"]')), Route("r", str, x=step("c"), y=[]), step("end")]
    assert Workflow(flow).mermaid().split("\n    ")[2:] == [
        'n0 --> n2["a"]',
        'n0 --> n3["b#34;#93;"]',
        'n2 --> n4{"r"}',
        'n3 --> n4{"r"}',
        'n4 -->|"x"| n6["c"]',
        'n6 --> n7["end"]',
        'n4 -->|"y"| n7["end"]',
    ]


def desk(**options):
    return StateMachine(
        State(Step("ask", lambda _: "Which order?"), ["check"], wait=True),
        State(
            Step("check", lambda text: text.isdigit()),
            ["ask", "close"],
            lambda s: "close" if s["check"] else "ask",
        ),
        State(Step("close", lambda order: f"Closed {order}.", order=Output("task"))),
        **options,
    )


def test_a_machine_waits_for_each_turn_and_starts_again_after_its_end(tmp_path):
    runs = [
        desk(addons=[Sessions(tmp_path)]).run(t, session_id="s") for t in ("Hi", "Eh?", "17", "Hi")
    ]
    assert [run.answer for run in runs] == [*["Which order?"] * 2, "Closed 17.", "Which order?"]
    assert [position(run.log)["state"] for run in runs] == ["ask", "ask", None, "ask"]


def test_a_machine_keeps_to_its_lines_and_its_bound():
    with pytest.raises(ValueError, match="'a' goes to"):
        StateMachine(State(step("a"), ["b"]))
    with pytest.raises(ValueError, match="sure to have only: a, task"):
        StateMachine(
            State(step("a"), ["b", "c"], str),
            State(step("b"), ["c"]),
            State(step("c", value=Output("b"))),
        )
    with pytest.raises(StepFailed, match="chose 'b', but has only: a"):
        StateMachine(State(step("a"), ["a"], lambda state: "b"), State(step("b"))).run("Go")
    run = StateMachine(State(step("a"), ["a"]), max_moves=3).run("Go")
    assert (run.status, run.answer, run.reason[:11]) == ("limit", "a", "max_moves=3")


def test_a_machine_draws_itself():
    assert desk().mermaid().split("\n    ")[4:] == [
        "[*] --> s0",
        "s0 --> s1: the user's turn",
        "s1 --> s0",
        "s1 --> s2",
        "s2 --> [*]",
    ]


def test_a_subagent_in_a_step_resumes(tmp_path):
    model = Scripted([call("task", prompt="x"), ProviderError("down"), "Found.", "Done."])
    flow = Workflow(Step("a", Agent(model, addons=[Subagents()])), [Sessions(tmp_path)])
    with pytest.raises(ProviderError):
        flow.run("Go", session_id="s")
    assert flow.run(session_id="s").answer == "Done."
    assert model.requests[-1].messages[-1]["content"] == "Found."


def test_a_members_own_budget_holds_over_a_resume():
    model = Scripted(["So far. [TOOL_CALL:a:x]"] * 9)
    flow = Workflow(Step("a", Agent(model, [step("a").action], [Budget(calls=3)])))
    assert (flow.run(history=flow.run("Go").log).status, len(model.requests)) == ("limit", 3)


def test_time_can_run_out_before_a_function():
    now = [0]
    steps = [Step("a", lambda value: now.append(now.pop() + 9)), step("b")]
    run = Workflow(steps, [Budget(seconds=5, clock=lambda: now[0])]).run("Go")
    assert (run.status, run.reason) == ("limit", "the budget of 5 seconds, in the step 'b'")


def test_odd_values_pass_whole(caplog):
    long, today = (
        Step("a", lambda v: ToolResponse("x" * 9000)),
        Step("b", lambda v: [len(v), date.min]),
    )
    assert Workflow([long, today], [Truncation(100)]).run("Go").answer == '[9000, "0001-01-01"]'
    assert caplog.messages == ["b returned a date, which is not JSON. Later steps get it as text."]
    assert Workflow(Step("a", lambda v: "\n")).run("Go").answer == "(No answer.)"


@pytest.mark.parametrize("said", ["not urgent", "不退款"])
def test_a_choice_that_holds_another_is_understood(said):
    branches = {name: step(name) for name in ("urgent", "not urgent", "退款", "不退款")}
    assert Workflow(Route("r", Agent(Scripted([said])), **branches)).run("Go").answer == said


def test_after_a_failed_turn_a_machine_does_not_repeat_a_move():
    paid, model = [], Scripted([ProviderError("down"), "Bye."])
    pay = State(Step("pay", lambda item: paid.append(item)), ["bye"])
    machine = StateMachine(pay, State(Step("bye", Agent(model))))
    with pytest.raises(ProviderError) as caught:
        machine.run("tea")
    assert (machine.run("Hello?", caught.value.run.log).answer, paid) == ("Bye.", ["tea"])
