"""The plain loop and the patterns on the same 20 tasks: python -m tests.benchmarks.patterns

Five tasks need no tool, five need one, and ten need two or three calls. A task is solved when every
needed tool ran and the answer matches, also if the run ended at a bound. With the local model on
two cores this takes hours: name some rows to run only those. See docs/patterns.md for the figures.
"""

import argparse
import re
from collections import Counter

from addons.patterns.planner import Planner
from addons.patterns.react import ReAct
from addons.patterns.reflection import Reflection
from addons.patterns.team import Role, Team
from addons.patterns.tree_search import TreeSearch
from addons.patterns.workflow import Output, Step, Workflow
from hello_agents import Agent, ProviderError
from tests.benchmarks.small_tasks import CHECK, SETS, Task

TOOLS = SETS["check"][1]
TASKS = [task for task in CHECK if task.kind != "tool fails"] + [
    Task("two steps", "How many more bolts than hinges are in the warehouse?", ["stock", "calculator"], "649"),
    Task("two steps", "What is the status of order 512, and of order 730?", ["order_status"], r"(?=.*shipped)(?=.*payment)"),
    Task("two steps", "Multiply 317 by 46, then subtract 2958 from the result.", ["calculator"], "11624"),
    Task("two steps", "Add the id of Chen's latest order to the id of Okafor's.", ["latest_order", "calculator"], "1242"),
    Task("two steps", "Bolts go in boxes of 36. How many boxes does our stock of bolts fill?", ["stock", "calculator"], r"\b24\b"),
]  # fmt: skip


def arrangements(model):
    """The bounds are tighter than the defaults, because a call takes ten seconds."""
    agent, reader = Agent(model, TOOLS, max_steps=5), Agent(model)
    checker = Agent(model, system="If the draft answers the task, repeat it. If not, say why.")
    finding = Step("found", agent)
    return {
        "loop": agent,
        "react": ReAct(agent),
        "reflection": Reflection(agent, max_drafts=2),
        "workflow": Workflow(
            [finding, Step("reply", reader, found=Output("found"), question=Output("task"))]
        ),
        "team": Team(
            Role("worker", agent, on=["task", "objection"], publishes=["draft"]),
            Role("checker", checker, on=["draft"], publishes=["answer", "objection"]),
            max_messages=5,
            timeout=36_000,
        ),
        "planner": Planner(agent, max_plan=4, max_replans=1, workers=1),
        "tree": TreeSearch(agent, width=2, max_depth=2, max_calls=8, act=True),
    }


def measure(name, model):
    count, ran = Counter(), set()

    def counted(request):
        reply = model(request)
        count.update(calls=1, tokens=reply.usage.get("total_tokens", 0))
        return reply

    def note(run, call, proceed):
        response = proceed(call)
        ran.update([call.name] if response.success else [])
        return response

    agent = arrangements(counted)[name]
    agent.hook("tool", note)
    for task in TASKS:
        ran.clear()
        try:
            run = agent.run(task.question)
        except ProviderError as error:
            run = error.run
        answer = re.sub(r"(?<=\d),(?=\d{3})", "", run.answer)
        right = ran >= set(task.tools) and bool(re.search(f"(?is){task.answer}", answer))
        count["several" if task.kind == "two steps" else "simple"] += right
        count["bound"] += run.status == "limit"
        verdict = "ok  " if right else "MISS"
        print(name, verdict, task.question, "->", f"{run.answer!r:.200}", run.reason, flush=True)
    columns = [f"{count[key]:,}" for key in ("simple", "several", "bound", "calls", "tokens")]
    return f"| {name} | {' | '.join(columns)} |"


if __name__ == "__main__":
    from addons.models.local import LocalModel

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(arrangements(None)))
    model = LocalModel(temperature=0, max_tokens=160)
    rows = [measure(name, model) for name in parser.parse_args().rows]
    print(
        "| | Simple, of 10 | Several steps, of 10 | At a bound | Calls | Tokens |", *rows, sep="\n"
    )
