"""Lesson 20: let code put the steps in order, and refuse a broken flow before it starts."""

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
    for node in flow:
        if isinstance(node, Route):
            for branch in node.branches.values():
                check(branch, known)
        else:
            for given in node.inputs.values():
                if isinstance(given, Output) and given.step not in known:
                    raise ValueError(f"{node.name!r} uses {given.step!r}, which may not exist")
        known = known | {node.name}


def follow(flow: Flow, values: Json) -> Any:
    """Run each node, and keep its value in `values` under its name. Return the last value."""
    value = None
    for node in flow:
        if isinstance(node, Route):
            chosen = node.by(values)
            if chosen not in node.branches:
                raise ValueError(f"{node.name!r} has no branch {chosen!r}")
            value = follow(node.branches[chosen], values)
        else:
            arguments = {}
            for key, given in node.inputs.items():
                arguments[key] = given.of(values) if isinstance(given, Output) else given
            value = node.act(arguments)
        values[node.name] = value
    return value


def run_flow(flow: Flow, task: str) -> Any:
    check(flow, {"task"})
    return follow(flow, {"task": task})
