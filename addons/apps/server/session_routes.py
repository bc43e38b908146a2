"""Sessions over HTTP. A run goes on when its client leaves, and any process can answer for it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from addons.apps.server.live import Live, Runs, within
from addons.apps.server.protocol import (
    HEARTBEAT,
    Refusal,
    event,
    event_stream,
    field,
    invalid,
    read_json,
    refusal_for,
    reply,
)
from addons.hosting import (
    CANCELLED,
    GOING,
    ask_to_cancel,
    look_at,
    refusal,
    state_of,
    waiting_request,
)
from addons.sessions import SessionError, Sessions, check_id, new_session_id
from hello_agents import Json

POLL = 0.25  # seconds between looks at a run in another process, at least
MAX_WATCHERS = 500


async def start(request: Request) -> Response:
    """With a task, start a session or add to it. With none, carry on where it stopped."""
    body = await _body(request, "task", "wait")
    task, is_new = field(body, "task", str), "id" not in request.path_params
    if (task is None and is_new) or (task is not None and not task.strip()):
        raise invalid('Give a task, as in {"task": "What is 6 * 7?"}')
    live = await _runs(request).start(new_session_id() if is_new else _id(request), task)
    return await _started(live, body)


async def show(request: Request) -> Response:
    return reply(await _state(request))


async def approvals(request: Request) -> Response:
    return reply({"object": "list", "data": (await _state(request))["approvals"]})


async def decide(request: Request) -> Response:
    """The run goes on once nothing else waits for a decision."""
    body, runs = await _body(request, "allow", "reason", "wait"), _runs(request)
    if (allow := field(body, "allow", bool)) is None:
        raise invalid('Say {"allow": true}, or {"allow": false, "reason": "..."}')
    reason, approval_id = field(body, "reason", str), request.path_params["approval"]
    verdict = allow or refusal(reason)
    _, log = await run_in_threadpool(look_at, runs.store, _id(request))
    waiting_request(log, approval_id)
    live = await runs.start(_id(request), None, decisions={approval_id: verdict})
    if not _was_taken(live, approval_id, verdict):
        raise Refusal(409, "already_decided", "Somebody else has just decided otherwise")
    return await _started(live, body)


async def cancel(request: Request) -> Response:
    if live := _runs(request).live.get(_id(request)):
        live.stop(CANCELLED)
        await within(1, live.ended)  # a tool is never interrupted, and may take longer
        state = live.state()
    else:
        await run_in_threadpool(ask_to_cancel, _runs(request).store, _id(request))
        state = await _state(request)
    return reply(state, 202 if state["status"] in GOING else 200)


async def delete(request: Request) -> Response:
    await run_in_threadpool(Sessions(_runs(request).store).delete, _id(request))
    return Response(status_code=204)


async def events(request: Request) -> Response:
    """An entry's id is its place in the stored log, so it means the same to every process."""
    seen, app = request.headers.get("last-event-id") or "0", request.app.state
    if not re.fullmatch(r"[0-9]{1,12}", seen):
        raise invalid("Last-Event-ID must be the id of an event, which is a number")
    if app.watchers >= MAX_WATCHERS:
        words = f"This server has {MAX_WATCHERS} streams open, which is its limit"
        raise Refusal(429, "too_many_streams", words, {"Retry-After": "1"})
    await _state(request)  # a missing session is a 404, and no stream

    async def counted() -> AsyncIterator[str]:
        app.watchers += 1
        try:
            async for text in _watch(app.runs, _id(request), int(seen), app.heartbeat):
                yield text
        except SessionError as error:
            yield event(refusal_for(error).body, "error")
        finally:
            app.watchers -= 1

    return event_stream(counted())


async def _watch(runs: Runs, id: str, seen: int, patience: float) -> AsyncIterator[str]:
    quiet_since = time.monotonic()
    while not (live := runs.live.get(id)) or not live.events:
        began = time.monotonic()
        state, log = await run_in_threadpool(look_at, runs.store, id)
        took = time.monotonic() - began
        for number, entry in enumerate(log[seen:], seen + 1):
            seen, quiet_since = number, began
            yield event({"type": "entry", "entry": entry}, "entry", number)
        if state["status"] not in GOING:
            yield event(state, "end")
        if state["status"] not in GOING or runs.stopping:
            return
        if began - quiet_since >= patience:
            quiet_since = began
            yield HEARTBEAT
        await asyncio.sleep(max(POLL, min(10 * took, patience)))  # a long log is read less often
    async for news in live.follow(patience):
        if news is None:
            yield HEARTBEAT
        elif news[1]["type"] == "entry" and news[0] > seen:
            yield event(news[1], "entry", news[0])
        elif news[1]["type"] != "entry" and news[0] >= seen:
            yield event(news[1], re.sub(r"\W", "_", str(news[1]["type"]), flags=re.ASCII))
    yield event(live.state(), "end")


def _was_taken(live: Live, approval_id: str, verdict: bool | str) -> bool:
    """Two people may answer at once. The log, written under the hold, says whose word counts."""
    entries = (news["entry"] for _, news in live.events if news["type"] == "entry")
    decided = (e for e in entries if e.get("type") == "approval" and e["id"] == approval_id)
    return any((entry["verdict"] is True) == (verdict is True) for entry in decided)


async def _started(live: Live, body: Json) -> Response:
    if body.get("wait"):
        await live.ended.wait()
    return reply(live.state(), 200 if body.get("wait") else 202)


async def _body(request: Request, *names: str) -> Json:
    body = await read_json(request)
    if unknown := [name for name in body if name not in names]:  # a misspelt task is no resume
        raise invalid(f"There is no field {unknown[0]!r:.80}. Use: {', '.join(names)}")
    field(body, "wait", bool)
    return body


async def _state(request: Request) -> Json:
    if (live := _runs(request).live.get(_id(request))) and live.events:
        return live.state()
    return await run_in_threadpool(state_of, _runs(request).store, _id(request))


def _runs(request: Request) -> Runs:
    runs: Runs = request.app.state.runs
    return runs


def _id(request: Request) -> str:
    try:
        check_id(id := request.path_params["id"])
    except SessionError as error:
        raise invalid(str(error)) from None
    return str(id)
