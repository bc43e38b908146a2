"""The van is booked before there is a cake. A plan says what waits for what, and code obeys it."""

import re
import sys
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Literal

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import Demo

# isort: split
from addons.models.scripted import call
from addons.patterns.planner import Planner
from hello_agents import Agent, Pause, Reply, Request, Run, text_of

demo = Demo(__file__)
TASK = "For the wedding cake, book the van, book the oven, order flour, and order a box."
LIVE_CALLS = 16  # in each part: live requests cost money
FIRST_PLAN = """1. Order flour from the mill.
2. Order a box from the market.
3. Book the oven. [needs {oven}]
4. Book the van. [needs 2, 3]"""
SECOND_PLAN = """3. Order flour from the market.
4. Book the oven. [needs 3]
5. Book the van. [needs 2, 4]"""
diary: list[tuple[int, str]] = []
requests: list[Request] = []


def order(item: Literal["flour", "box"], supplier: Literal["mill", "market"]) -> str:
    """Order from the mill or the market, and learn the day on which it comes."""
    if supplier == "mill":
        return "The mill is shut."
    day = 3 if item == "flour" else 2
    diary.append((day, item))
    return f"The {item} comes on day {day}."


def book(what: Literal["oven", "van"], day: int) -> str:
    """Book the oven or the van for a day. Tomorrow is day 1."""
    diary.append((day, what))
    return f"The {what} is booked for day {day}."


def eager(request: Request) -> str | Reply:
    """A scripted model. It takes jobs as they come, and books after the latest day it knows."""
    prompt, seen = text_of(request.messages[0]), "\n".join(map(text_of, request.messages))
    if not request.tools:
        if "Write a plan" not in prompt:
            return "It is all arranged."
        if "The mill is shut" in prompt:
            return SECOND_PLAN
        return FIRST_PLAN.format(oven="1" if "can't be used" in prompt else "1, 4")
    part = prompt.partition("It is: ")[2]  # empty, unless this run is one step of a plan
    results = [text_of(message) for message in request.messages if message["role"] == "tool"]
    if part and results:
        return f"FAILED: {results[0]}" if "shut" in results[0] else results[0]
    for job in re.findall("van|oven|flour|box", part or prompt):
        if any(job in result for result in results):
            continue
        if job in ("van", "oven"):
            days = [int(day) for day in re.findall(r"day (\d+)", seen)]
            return call("book", what=job, day=max(days, default=0) + 1)
        to_market = job == "box" or "market" in part or "shut" in seen
        return call("order", item=job, supplier="market" if to_market else "mill")
    return "It is all arranged."


def count(run: Run, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
    if demo.live and len(requests) >= LIVE_CALLS:
        raise Pause(f"the demo allows {LIVE_CALLS} live calls")
    requests.append(request)
    return proceed(request)


def show_plan(run: Run, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
    reply, prompt = proceed(request), text_of(request.messages[0])
    if fault := re.search(r"That can't be used: (.*)\. Try again", prompt):
        print(f"fault | {fault[1]}")
    if "Write a plan" in prompt:
        print(" plan | " + "\n      | ".join(text_of(reply.message).splitlines()))
    return reply


def show_wave(jobs: list[Callable[[], str]]) -> list[str]:
    answers: list[str] = together(jobs)
    print(" wave | " + "\n      | ".join(answers))
    return answers


def shop() -> Agent:
    diary.clear()
    requests.clear()
    agent = Agent(demo.model(repeat(eager)), [order, book])
    agent.hook("model", count, layer="wire")
    return agent


def report(answer: str) -> None:
    print("answer:", answer)
    print("diary:", ", ".join(f"{what} on day {day}" for day, what in sorted(diary)) or "empty")
    print("model calls:", len(requests))


demo.part("The plain loop")
run = shop().run(TASK)
for message in run.messages:
    if message["role"] == "tool":
        print(" tool |", text_of(message))
report(run.answer or run.reason)

demo.part("A plan, checked and carried out")
agent = shop()
agent.hook("model", show_plan, layer="observe")
together, demo.code.together = demo.code.together, show_wave
try:
    report(demo.code.solve(agent, TASK))
except demo.code.Stopped as reason:
    report(f"none. It stopped at {reason}")

demo.part("The shipped pattern")
run = Planner(shop()).run(TASK)
report(run.answer if run.status == "done" else f"none. It stopped at {run.reason}")
