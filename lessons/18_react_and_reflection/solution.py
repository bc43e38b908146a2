"""Lesson 18: think before each action, and check the answer before it goes out."""

from collections.abc import Callable
from dataclasses import replace

from hello_agents import Agent, Json, Reply, Request, Run, answer_of

THINK = "Don't act yet. In one or two sentences: what do you know, and what do you need next?"
ACT = "Your thought: {thought}\nNow act on it."
REVISE = (
    "{task}\n\nAn earlier answer:\n{draft}\n\nA critique of it:\n{advice}\n\n"
    "Give a better answer, whole, and nothing else."
)
GOOD_ENOUGH = 8
Critic = Callable[[str], tuple[float, str]]  # from a draft to a score from 0 to 10, and advice


class Stopped(Exception):
    """The pattern can't go on. The text says why."""


def ask(agent: Agent, prompt: str) -> str:
    """The answer of one whole run, which starts with an empty conversation."""
    run = agent.run(prompt)
    if run.status != "done":
        raise Stopped(run.reason)
    return run.answer


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def think_first(run: Run, request: Request, proceed: Callable[[Request], Reply]) -> Reply:
    """A "model" hook. Before each step, get a thought, and show it to the model."""
    if request.purpose != "step":
        return proceed(request)
    question = Request([*request.messages, user(THINK)], [], request.system, "thought")
    thought = answer_of(run.ask(question).message)
    run.emit({"type": "thought", "text": thought})
    note = user(ACT.format(thought=thought))
    return proceed(replace(request, messages=[*request.messages, note]))


def reflect(agent: Agent, task: str, critic: Critic, max_drafts: int = 3) -> tuple[float, str]:
    """Draft, judge and revise. Return the best score, and the draft that got it."""
    prompt, judged = task, []
    for _ in range(max_drafts):
        draft = ask(agent, prompt)
        score, advice = critic(draft)
        judged.append((score, draft))
        if score >= GOOD_ENOUGH:
            break
        prompt = REVISE.format(task=task, draft=draft, advice=advice)
    return max(judged, key=lambda pair: pair[0])
