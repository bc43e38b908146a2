"""A hasty model guesses, and hands in its first draft. A thought and a critic mend one each."""

import re
import sys
from collections.abc import Callable
from itertools import repeat
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import Demo

# isort: split
from addons.models.scripted import call
from addons.patterns.react import ReAct
from addons.patterns.reflection import Reflection
from hello_agents import Agent, Call, Json, Pause, Reply, Request, Run, ToolResponse, text_of

demo = Demo(__file__)
TASK = "Ada's cake is late. Write her a text of at most 60 characters. Say sorry, and name the day."
LIVE_CALLS = 10  # in each part: live requests cost money
requests: list[Request] = []


def find_order(customer: str) -> str:
    """Find the number of a customer's order."""
    return "Ada has order 17." if "ada" in customer.lower() else "There is no such customer."


def delivery(order: int) -> str:
    """Find the day on which an order will come."""
    return f"Order {order} comes on {'Friday' if order == 17 else 'Monday'}."


def hasty(request: Request) -> str | Reply:
    """A scripted model. It heeds a gap or a fault only once that is written down."""
    seen, last = "\n".join(map(text_of, request.messages)), text_of(request.messages[-1])
    day, order = re.search("Monday|Friday", seen), 17 if "has order 17" in seen else None
    if not request.tools:  # it can only think
        if day:
            return "I know the day. I can write the text."
        return "Her order is 17. I need its day." if order else "I lack Ada's order number."
    if not day:
        if "order number" in last:
            return call("find_order", customer="Ada")
        return call("delivery", order=order or 1)
    if "too long" in seen:
        return f"Ada, your cake comes on {day[0]}."
    if "no apology" in seen:
        return f"Sorry, Ada! Your cake comes on {day[0]}."
    return f"Dear Ada, we are so sorry that your cake is late. It will be with you on {day[0]}."


def critic(draft: str) -> tuple[float, str]:
    if not re.search(r"(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day", draft):
        return 0, "It names no day."
    if "sorry" not in draft.lower():
        return 4, "It has no apology."
    if len(draft) > 60:
        return 6, f"It is {len(draft) - 60} characters too long."
    return 10, "Good."


def aloud(draft: str) -> tuple[float, str]:
    score, advice = critic(draft)
    print(f"  draft | {draft}\n critic | {score} of 10. {advice}")
    return score, advice


def count(run: Run, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
    if demo.live and len(requests) >= LIVE_CALLS:
        raise Pause(f"the demo allows {LIVE_CALLS} live calls")
    requests.append(request)
    return proceed(request)


def show_call(run: Run, one: Call, proceed: Callable[[Call], ToolResponse]) -> ToolResponse:
    response = proceed(one)
    print(f"   call | {one.name} {one.arguments} -> {response.content}")
    return response


def show_thought(run: Run, event: Json) -> None:
    if event["type"] == "thought":
        print(f"thought | {event['text']}")


def shop(thinking: bool = False) -> Agent:
    requests.clear()
    agent = Agent(demo.model(repeat(hasty)), [find_order, delivery])
    agent.hook("model", count, layer="wire")
    agent.hook("tool", show_call, layer="observe")
    agent.hook("event", show_thought)
    if thinking:
        agent.hook("model", demo.code.think_first)
    return agent


def report(answer: str) -> None:
    print(f" answer | {answer}\ncharacters: {len(answer)}, model calls: {len(requests)}")


demo.part("The plain loop")
run = shop().run(TASK)
report(run.answer or run.reason)

demo.part("A thought before each step")
run = shop(thinking=True).run(TASK)
report(run.answer or run.reason)

demo.part("And a critic after each draft")
try:
    report(demo.code.reflect(shop(thinking=True), TASK, aloud)[1])
except demo.code.Stopped as reason:
    print("stopped:", reason)

demo.part("The shipped patterns")
run = Reflection(ReAct(shop()), critic=aloud).run(TASK)
report(run.answer or run.reason)
