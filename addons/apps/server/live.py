"""The runs that are under way in this process. Each is `agent.run` in a thread of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from addons.approval import Verdict
from addons.apps.server.protocol import Refusal
from addons.background import Job, for_caller
from addons.hosting import hosted, log_failure, state_in, store_of, words_for
from addons.streaming import streaming
from hello_agents import Agent, Json, Run

SHUTDOWN = "the server is stopping"


class Live:
    """One run. Its thread only hands news to the event loop, so a slow reader never holds it up."""

    def __init__(
        self, agent: Agent, id: str, task: str | None, history: Iterable[Json],
        decisions: Mapping[str, Verdict] | None, on_end: Callable[[], object],
    ) -> None:  # fmt: skip
        self.id, self.reason = id, ""
        self.events: list[tuple[int, Json]] = []  # each with the number of entries by then
        self.begun, self.ended = asyncio.Event(), asyncio.Event()
        self._news, self._on_end = asyncio.Event(), on_end
        self._loop, self._told = asyncio.get_running_loop(), 0
        self._has_task = task is not None
        agent = hosted(agent, decisions, why_stopped=lambda: self.reason)
        agent.hook("event", self._note, layer="wire")  # last, so an entry is stored by now
        self.job = Job(agent, task, history, id, None, wake=partial(self._hand_over, self._end))

    # ---- In the run's threads ----
    def _note(self, run: Run, event: Json) -> None:
        if run.parent or event["type"] != "entry":
            self._hand_over(self._add, [(self._told, for_caller(run, event))], False)
            return
        entries = enumerate(run.log[self._told :], self._told + 1)
        news = [(number, {"type": "entry", "entry": entry}) for number, entry in entries]
        self._told = len(run.log)
        is_safe = not self._has_task or event["entry"].get("role") == "user"  # a crash keeps it
        self._hand_over(self._add, news, is_safe)

    def _hand_over(self, function: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the server has gone
            self._loop.call_soon_threadsafe(function, *arguments)

    # ---- In the event loop ----
    def _add(self, news: list[tuple[int, Json]], begun: bool) -> None:
        self.events += news
        if begun:
            self.begun.set()
        self._news.set()
        self._news = asyncio.Event()

    def _end(self) -> None:
        if self.job.error and self.events:
            log_failure(self.id, self.job.error)
        self._on_end()
        self.ended.set()
        self._add([], True)

    def stop(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.job.stop()

    async def follow(self, patience: float) -> AsyncIterator[tuple[int, Json] | None]:
        """Every event, from the session's first entry. None, after `patience` seconds of quiet."""
        position = 0
        while position < len(self.events) or not self.ended.is_set():
            if position < len(self.events):
                position += 1
                yield self.events[position - 1]
            elif not await within(patience, self._news):
                yield None

    def state(self) -> Json:
        log = self.job.run.log if self.job.run and self.ended.is_set() else []
        state = state_in(self.id, log, running=not self.ended.is_set())
        if self.job.error and self.ended.is_set():  # the store may not have taken that down
            state |= {"status": "failed", "reason": words_for(self.job.error), "answer": ""}
        return state


class Runs:
    def __init__(self, agent: Agent, most: int) -> None:
        self.agent, self.store, self.most = agent, store_of(agent), most
        self.live: dict[str, Live] = {}
        self.stopping = False

    async def start(
        self, id: str, task: str | None, history: Iterable[Json] = (),
        decisions: Mapping[str, Verdict] | None = None, stream: bool = True,
    ) -> Live:  # fmt: skip
        """Returns once the task is in the store, or raises what kept the run from starting."""
        if self.stopping:
            raise Refusal(503, "stopping", "This server is stopping", {"Retry-After": "1"})
        if (earlier := self.live.get(id)) and not await within(0.2, earlier.ended):
            raise Refusal(409, "session_busy", f"Session {id!r} is running: wait, or cancel it")
        if earlier:  # it was just ending, and meanwhile anything may have changed
            return await self.start(id, task, history, decisions, stream)
        if len(self.live) >= self.most:
            words = f"This server has {self.most} runs under way, which is its limit"
            raise Refusal(429, "too_many_runs", words, {"Retry-After": "1"})
        agent = streaming(self.agent) if stream else self.agent
        live = self.live[id] = Live(agent, id, task, history, decisions, partial(self.live.pop, id))
        await live.begun.wait()
        if live.job.error and not live.events:
            raise live.job.error
        return live

    async def stop_all(self, seconds: float) -> None:
        """A model's reply is left behind at once. A tool gets this long to finish."""
        self.stopping = True
        for live in self.live.values():
            live.stop(SHUTDOWN)
        await asyncio.gather(*(within(seconds, live.ended) for live in self.live.values()))


async def within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
