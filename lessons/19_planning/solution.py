"""Lesson 19: the model writes a plan, and code checks it, runs it, and asks again if it fails."""

import copy
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from graphlib import TopologicalSorter

from hello_agents import Agent

PLAN = """The task: {task}

Tools that a step can use: {tools}
{so_far}
Write a plan of at most {most} steps for what is left, numbered from {first}, and nothing else.
Write one step on each line, and after it the steps whose results it needs. For example:
{first}. Find the height of the tower.
{second}. Work out its height in feet. [needs {first}]"""
AGAIN = "{prompt}\n\nYou answered:\n{said}\n\nThat can't be used: {fault}. Try again."
STEP = "The whole task: {task}\n{known}\nIf you can't do your part, start with FAILED. It is: {do}"
COMBINE = "What was found:\n{results}\n\nFrom that, answer this: {task}"
MAX_PLAN, TRIES = 8, 3


@dataclass
class Step:
    do: str
    needs: list[int]


Plan = dict[int, Step]  # by number
Done = dict[int, str]  # the result of each step that has worked, by number


class Stopped(Exception):
    """The pattern can't go on. The text says why."""


def ask(agent: Agent, prompt: str) -> str:
    """The answer of one whole run, which starts with an empty conversation."""
    run = agent.run(prompt)
    if run.status != "done":
        raise Stopped(run.reason)
    return run.answer


def without_tools(agent: Agent) -> Agent:
    """The same model under the same hooks. It can write, and can't act."""
    thinker = copy.copy(agent)
    thinker.tools = {}
    return thinker


def together(jobs: list[Callable[[], str]]) -> list[str]:
    """Call the jobs at once, in threads. Return their answers in the order of the jobs."""
    with ThreadPoolExecutor(MAX_PLAN) as pool:
        return list(pool.map(lambda job: job(), jobs))


def plan_prompt(agent: Agent, task: str, done: Done, failures: list[str]) -> str:
    tools = "".join(f"\n- {tool.name}: {tool.description}" for tool in agent.tools.values())
    so_far = "".join(f"Done: {number}. {result}\n" for number, result in done.items())
    so_far += "".join(f"Failed, so find another way: {failure}\n" for failure in failures)
    first = max(done, default=0) + 1
    return PLAN.format(
        task=task, tools=tools, so_far=so_far, most=MAX_PLAN, first=first, second=first + 1
    )


def read_plan(text: str) -> Plan:
    """Read lines such as `3. Bake it. [needs 1, 2]`. Raises ValueError with words for the model."""
    plan: Plan = {}
    for number, line in re.findall(r"(?m)^ *(\d+)\. (.*)", text):
        if int(number) in plan:
            raise ValueError(f"the number {number} is used twice")
        do, _, needs = line.partition("[needs")
        plan[int(number)] = Step(do.strip(), [int(need) for need in re.findall(r"\d+", needs)])
    if not 1 <= len(plan) <= MAX_PLAN:
        raise ValueError(f"it has {len(plan)} numbered steps, and needs from 1 to {MAX_PLAN}")
    return plan


def do_step(agent: Agent, task: str, do: str, known: list[str]) -> str:
    """One step is one run. It sees the task, its own part, and the results in `known`."""
    lines = "".join(f"Known: {result}\n" for result in known)
    return ask(agent, STEP.format(task=task, known=lines, do=do))


def check(plan: Plan, done: Done) -> None:
    """Raise ValueError, with words for the model, if the plan can't be carried out."""
    for number, step in plan.items():
        if number in done:
            raise ValueError(f"the number {number} is taken")
        for need in step.needs:
            if need not in plan and need not in done:
                raise ValueError(f"step {number} needs step {need}, which does not exist")
    TopologicalSorter({number: step.needs for number, step in plan.items()}).prepare()


def get_plan(thinker: Agent, prompt: str, done: Done) -> Plan:
    """Ask for a plan until one passes the check, at most TRIES times."""
    text = prompt
    for _ in range(TRIES):
        said = ask(thinker, text)
        try:
            plan = read_plan(said)
            check(plan, done)
            return plan
        except ValueError as fault:
            text = AGAIN.format(prompt=prompt, said=said, fault=fault)
    raise Stopped(f"{TRIES} unusable plans")


def carry_out(plan: Plan, done: Done, work: Callable[[str, list[str]], str]) -> list[str]:
    """Run the plan in waves, adding to `done`. Stop after a wave with failures: return those."""
    order = TopologicalSorter({n: set(step.needs) - set(done) for n, step in plan.items()})
    order.prepare()
    failures: list[str] = []
    while not failures and (wave := sorted(order.get_ready())):
        jobs = [partial(work, plan[n].do, [done[need] for need in plan[n].needs]) for n in wave]
        for number, said in zip(wave, together(jobs), strict=True):
            result = f"{plan[number].do} -> {said}"
            if said.startswith("FAILED"):
                failures.append(result)
            else:
                done[number] = result
                order.done(number)
    return failures


def solve(agent: Agent, task: str, max_replans: int = 2) -> str:
    """Plan, and carry it out. After a failure, plan what is left."""
    thinker = without_tools(agent)
    done: Done = {}
    failures: list[str] = []
    for _ in range(1 + max_replans):
        plan = get_plan(thinker, plan_prompt(agent, task, done, failures), done)
        failed = carry_out(plan, done, partial(do_step, agent, task))
        if not failed:
            return ask(thinker, COMBINE.format(results="\n".join(done.values()), task=task))
        failures += failed
    raise Stopped(f"max_replans={max_replans}, after: {failures[-1]}")
