"""The check for lesson 20. Run it with: pytest lessons/20_workflows_and_pipelines -x"""

import pytest

from addons.models.scripted import Scripted
from hello_agents import Agent

SHIPPED = ["addons.patterns"]


def echo(value=None):
    return value


def using(exercise, name, source):
    """A step that passes on the value of `source`."""
    return exercise.Step(name, echo, value=exercise.Output(source))


def fork(exercise, left, right, chosen="left"):
    return exercise.Route("fork", lambda values: chosen, left=left, right=right)


def error_of(function, *arguments):
    """The words of the ValueError that a call raises, or None."""
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)
    except KeyError as error:
        pytest.fail(f"KeyError: {error}. Raise a ValueError that says what is wrong, and where.")
    return None


def test_steps_run_in_order_and_their_values_are_kept(exercise):
    numbers, values = iter([1, 2]), {}
    flow = [exercise.Step(name, lambda: next(numbers)) for name in ("first", "second")]
    last = exercise.follow(flow, values)
    assert values == {"first": 1, "second": 2}, (
        "Run each step once, in order, and keep its value in `values` under its name."
    )
    assert last == 2, "Return the value of the last node."


@pytest.mark.parametrize("value", [8, 0, None, {"items": ["tea"]}])
def test_a_value_arrives_as_it_is(exercise, value):
    got = exercise.follow([using(exercise, "copy", "order")], {"order": value})
    assert got == value, f"{value!r} arrived as {got!r}. Pass on what Output.of gives, unchanged."


def test_an_output_can_name_a_part(exercise):
    step = exercise.Step("copy", echo, value=exercise.Output("order", "items", 0))
    assert exercise.follow([step], {"order": {"items": ["tea"]}}) == "tea", (
        "An Output may have a path. Let given.of(values) follow it."
    )


@pytest.mark.parametrize("constant", [3, "task", "{task}"])
def test_a_constant_stays_a_constant(exercise, constant):
    got = exercise.follow([exercise.Step("copy", echo, value=constant)], {"task": "Go."})
    assert got == constant, "Only an Output is looked up. Any other input is passed as it is."


def test_a_step_may_be_an_agent(exercise):
    model = Scripted(["17"])
    step = exercise.Step("number", Agent(model), letter=exercise.Output("task"))
    try:
        got = exercise.follow([step], {"task": "Order 17."})
    except TypeError as error:
        pytest.fail(f"{error}. Run a step with node.act(arguments), which knows about agents.")
    assert got == "17", "A step's value is what node.act(arguments) returns."


def test_a_flow_can_be_used_again(exercise):
    flow = [using(exercise, "copy", "task")]
    got = [exercise.follow(flow, {"task": task}) for task in ("One.", "Two.")]
    assert got == ["One.", "Two."], (
        "The second customer got the first's value. Build a new dict, and leave node.inputs alone."
    )


@pytest.mark.parametrize("chosen", ["left", "right"])
def test_a_route_runs_one_branch(exercise, chosen):
    ran = []
    ways = {way: [exercise.Step(way, lambda way=way: ran.append(way))] for way in ("left", "right")}
    route = exercise.Route("fork", lambda values: values.get("way"), **ways)
    exercise.follow([exercise.Step("way", lambda: chosen), route], {})
    assert ran == [chosen], "Follow the branch that node.by(values) names, once, and no other."


def test_the_flow_goes_on_with_the_value_of_the_branch(exercise):
    route = fork(exercise, [using(exercise, "inner", "task")], [])
    values = {"task": "Go."}
    exercise.follow([route, exercise.Step("after", lambda: "Done.")], values)
    assert "after" in values, "A route is not the end. Go on with the nodes after it."
    assert values.get("fork") == "Go.", "Keep the branch's last value under the route's name."


def test_an_empty_branch_gives_none(exercise):
    flow = [exercise.Step("before", lambda: 1), fork(exercise, [], [])]
    try:
        got = exercise.follow(flow, {})
    except (UnboundLocalError, IndexError):
        pytest.fail("A branch may be empty. Its value is then None.")
    assert got is None, "The value of an empty branch is None."


def test_a_choice_that_is_no_branch_is_an_error(exercise):
    words = error_of(exercise.follow, [fork(exercise, [], [], "middle")], {})
    assert words is not None, "No branch has that name. Don't guess one: raise ValueError."
    assert "fork" in words and "middle" in words, "Name the route and the choice in the error."


def test_a_sound_flow_is_accepted(exercise):
    inner = [using(exercise, "b", "a"), using(exercise, "c", "b")]
    flow = [
        using(exercise, "a", "task"),
        fork(exercise, inner, [exercise.Step("d", echo, value="a constant")]),
        using(exercise, "e", "fork"),
        using(exercise, "f", "a"),
    ]
    words = error_of(exercise.check, flow, {"task"})
    assert words is None, (
        f"A sound flow was refused: {words}. After a step or a route, its name is known."
    )


def test_check_runs_nothing(exercise):
    ran = []
    route = exercise.Route("fork", lambda values: ran.append("by") or "left", left=[])
    exercise.check([exercise.Step("pay", lambda: ran.append("pay")), route], {"task"})
    assert ran == [], "check only reads the flow. It calls no action, and no `by`."


def test_a_missing_output_is_refused_by_name(exercise):
    step = exercise.Step("reply", dict, a=exercise.Output("task"), b=exercise.Output("paymnet"))
    words = error_of(exercise.check, [step], {"task"})
    assert words is not None, "Look at every input. Raise ValueError for an Output not in known."
    assert "reply" in words and "paymnet" in words, "Name the step and the output in the error."


@pytest.mark.parametrize("source", ["first", "second"])
def test_its_own_or_a_later_output_is_refused(exercise, source):
    flow = [using(exercise, "first", source), using(exercise, "second", "task")]
    assert error_of(exercise.check, flow, {"task"}) is not None, (
        f"'first' can't use {source!r}. A name is known only after its step has been checked."
    )


@pytest.mark.parametrize("side", ["left", "right"])
def test_every_branch_is_checked(exercise, side):
    broken = [fork(exercise, [using(exercise, "deep", "nothing")], [])]
    route = exercise.Route(
        "outer", lambda values: "left", **{"left": [], "right": [], side: broken}
    )
    assert error_of(exercise.check, [route], {"task"}) is not None, (
        "A mistake hid in a branch. Check every branch, and the routes inside it too."
    )


@pytest.mark.parametrize("place", ["in the other branch", "after the route"])
def test_a_name_stays_inside_its_branch(exercise, place):
    pay, tell = [using(exercise, "payment", "task")], [using(exercise, "reply", "payment")]
    after = place == "after the route"
    flow = [fork(exercise, pay, []), *tell] if after else [fork(exercise, pay, tell)]
    assert error_of(exercise.check, flow, {"task"}) is not None, (
        f"'payment' may not exist {place}. Does a branch change the set that its caller holds?"
    )


def test_a_branch_cannot_use_its_own_route(exercise):
    flow = [fork(exercise, [using(exercise, "inner", "fork")], [])]
    assert error_of(exercise.check, flow, {"task"}) is not None, (
        "A route has no value until its branch ends. Add its name after checking the branches."
    )
