"""Lesson 20: let code put the steps in order, and refuse a broken flow before it starts.

Fill in each TODO, then run: pytest lessons/20_workflows_and_pipelines -x
"""

from collections.abc import Callable
from typing import Any

from hello_agents import Agent, Json


class Output:
    """An earlier step's value, or a part of it, such as Output("order", "price")."""

    def __init__(self, step: str, *path: str | int) -> None:
        self.step, self.path = step, path

    def of(self, values: Json) -> Any:
        value = values[self.step]
        for key in self.path:
            value = value[key]
        return value


class Step:
    """An agent or a function. Each input is an Output, or else a constant."""

    def __init__(self, name: str, action: Agent | Callable[..., Any], /, **inputs: Any) -> None:
        self.name, self.action, self.inputs = name, action, inputs

    def act(self, arguments: Json) -> Any:
        if not isinstance(self.action, Agent):
            return self.action(**arguments)
        run = self.action.run("\n\n".join(f"{key}: {value}" for key, value in arguments.items()))
        if run.status != "done":  # half an answer must not reach the next step
            raise ValueError(f"The step {self.name!r} stopped at {run.reason}")
        return run.answer


class Route:
    """One of several flows. `by(values)` gives the name of the branch to take."""

    def __init__(self, name: str, by: Callable[[Json], str], /, **branches: "Flow") -> None:
        self.name, self.by, self.branches = name, by, branches


Flow = list[Step | Route]


def check(flow: Flow, known: set[str]) -> None:
    """Raise ValueError if a step uses an output that may not exist. `known` is sure to."""
    # TODO: a name is known after its node, and never outside its branch.
    raise NotImplementedError("Write check: walk the flow with the names that are known.")


def follow(flow: Flow, values: Json) -> Any:
    """Run each node, and keep its value in `values` under its name. Return the last value."""
    # TODO: an input is an Output or a constant, and a branch is a flow.
    raise NotImplementedError("Write follow: run each step, and one branch of each route.")


def run_flow(flow: Flow, task: str) -> Any:
    check(flow, {"task"})
    return follow(flow, {"task": task})
