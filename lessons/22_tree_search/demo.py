"""The best-looking first step is a dead end. A search finds that out before anything is done."""

import re
import sys
from collections.abc import Callable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Literal

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import Demo

# isort: split
from addons.models.scripted import call
from addons.patterns.tree_search import TreeSearch, draw
from hello_agents import Agent, Pause, Reply, Request, Run, text_of

demo = Demo(__file__)
TASK = "Pack exactly 15 buns, one full box at a time. Boxes hold 9, 7 or 4."
SIZES = 9, 7, 4
LIVE_CALLS = 10  # in each part: live requests cost money
sealed: list[int] = []
requests: list[Request] = []


def seal(size: Literal[9, 7, 4]) -> str:
    """Fill a box and seal it. A sealed box can't be opened."""
    sealed.append(size)
    return f"Sealed a box of {size}."


def boxes(text: str) -> list[int]:
    return [int(size) for size in re.findall(r"\b[974]\b", text)]


def greedy(request: Request) -> str | Reply:
    """A scripted model. It never looks ahead, and prefers the largest box that fits."""
    prompt = text_of(request.messages[0])
    steps = boxes(" ".join(re.findall(r"(?m)^- (?!ANSWER).*", prompt)))
    if not request.tools:  # it lists every box, and knows one that finishes the order
        ideas = [
            f"ANSWER: {' + '.join(map(str, [*steps, size]))}"
            if sum(steps) + size == 15
            else f"Seal a box of {size}."
            for size in SIZES
        ]
        return "\n".join(f"{number}. {idea}" for number, idea in enumerate(ideas, 1))
    packed = boxes(" ".join(text_of(m) for m in request.messages if m["role"] == "tool"))
    left, told = 15 - sum(packed), boxes(prompt.partition("ANSWER:")[2])
    if choices := told[len(packed) :] or [size for size in SIZES if size <= left]:
        return call("seal", size=choices[0])
    return f"{left} buns are left, and no box fits." if left else "All 15 are packed."


def score(branch: Sequence[str]) -> float:
    if "ANSWER:" in branch[-1]:
        return 10 if sum(boxes(branch[-1])) == 15 else 0
    packed = sum(boxes(" ".join(branch)))
    return 0 if packed > 15 else 10 * packed // 15


def count(run: Run, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
    if demo.live and len(requests) >= LIVE_CALLS:
        raise Pause(f"the demo allows {LIVE_CALLS} live calls")
    requests.append(request)
    return proceed(request)


def shop() -> Agent:
    sealed.clear()
    requests.clear()
    agent = Agent(demo.model(repeat(greedy)), [seal])
    agent.hook("model", count, layer="wire")
    return agent


def report(outcome: str) -> None:
    print(f"{outcome}\nsealed: {sealed}, model calls: {len(requests)}")


def searched(max_calls: int) -> str:
    """Run the lesson's search, print how it went, and return the drawing of its tree."""
    tree: dict[tuple[str, ...], float] = {}
    try:
        outcome = f"done: {demo.code.solve(shop(), TASK, score, tree, max_calls)}"
    except demo.code.Stopped as reason:
        outcome = f"stopped: {reason}"
    print(drawing := "\n".join(demo.code.draw(tree)))
    report(outcome)
    return drawing


demo.part("The plain loop")
run = shop().run(TASK)
report(f"{run.status}: {run.reason or run.answer}")

demo.part("A search")
drawing = searched(max_calls=10)

demo.part("A search that meets its bound")
searched(max_calls=2)

demo.part("The shipped pattern")
run = TreeSearch(shop(), score, act=True).run(TASK)
print("the same tree as in part 2:", draw(run.log) == drawing)
report(f"{run.status}: {run.reason or run.answer}")
