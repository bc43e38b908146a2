"""Runs a session for somebody who is not there: what the server and the workers have in common.

    hosted(agent).run("...", session_id="s1")
    state_of(store, "s1")  # in any process: running, done, limit, paused or failed
    ask_to_cancel(store, "s1")  # from any process

Processes share nothing but the store. So how a run stands is an entry in its own log, and a request
to cancel is a small session beside it, since the run's own has one writer.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from addons.approval import Verdict, decision, waiting
from addons.background import own_copy
from addons.patterns.steps import StepFailed
from addons.sessions import (
    Append,
    Entries,
    SessionBusy,
    SessionError,
    SessionMissing,
    Store,
    sessions_of,
)
from hello_agents import Agent, Json, Pause, ProviderError, Run, answer_of

VERSION = 1  # of the log entries
CANCELLED = "cancelled"
GOING = ("queued", "running")
Result = TypeVar("Result")
Proceed = Callable[[str | None], Run]


class NotWaiting(SessionError):
    def __str__(self) -> str:
        return f"No call waits for the approval {self.args[0]!r}: it may have been decided"


def store_of(agent: Agent) -> Store:
    if not (sessions := sessions_of(agent)):
        raise ValueError("This agent needs a store: give it addons=[Sessions(folder_or_url)]")
    return sessions.store


def status(name: str, **details: Any) -> Json:
    return {"type": "status", "version": VERSION, "status": name, **details}


def refusal(reason: str | None = None) -> str:
    """A person's no as a verdict. In these words, not even the reason "allow" can allow."""
    return f"The user said: {reason}" if reason else "The user said no."


def patiently(
    attempt: Callable[[], Result], may_retry: Callable[[], bool] = lambda: True
) -> Result:
    """Another process holds a session for a moment when it looks at it, or has just ended a run."""
    for _ in range(5):
        try:
            return attempt()
        except SessionBusy:
            if not may_retry():
                raise
            time.sleep(0.05)
    return attempt()


@contextmanager
def hold_patiently(store: Store, id: str) -> Iterator[Append]:
    with ExitStack() as stack:
        yield patiently(lambda: stack.enter_context(store.hold(id)))


def hosted(
    agent: Agent, decisions: Mapping[str, Verdict] | None = None,
    why_stopped: Callable[[], str] = lambda: "",
) -> Agent:  # fmt: skip
    """A copy of the agent for one run, which first records the decisions that are still wanted."""
    agent, store = own_copy(agent), store_of(agent)
    cancel_id = ""  # known once the run has begun

    def be_patient(run: Run, task: str | None, proceed: Proceed) -> Run:
        return patiently(lambda: proceed(task), may_retry=lambda: not cancel_id)

    def keep_status(run: Run, task: str | None, proceed: Proceed) -> Run:
        nonlocal cancel_id
        if run.parent:
            return proceed(task)
        open_requests = {request["id"]: request for request in waiting(run.log)}
        for id, verdict in (decisions or {}).items():
            if id in open_requests:
                run.record(decision(open_requests[id], verdict))
        for entry in run.log:  # a chat client's system message
            if entry.get("type") == "instructions":
                run.agent.system = f"{run.agent.system}\n\n{entry['text']}".strip()
        task = _queued_task(run.log) if task is None else task
        cancel_id = _cancel_id(str(run.session_id), len(run.log))
        run.record(status("running"))
        try:
            if decisions and (others := waiting(run.log)):  # or they would find the session busy
                raise Pause(f"{others[0]['name']} needs approval")
            run = proceed(task)
        except Pause as pause:
            run.record(status("paused", reason=why_stopped() or str(pause)))
            raise
        except Exception as error:
            with suppress(Exception):  # the store may be what has failed
                run.record(status("failed", reason=words_for(error)))
            raise
        run.record(status(run.status, reason=run.reason, answer=run.answer))
        return run

    def unless_cancelled(run: Run, value: Any, proceed: Callable[[Any], Any]) -> Any:
        if cancel_id and store.load(cancel_id):
            raise Pause(CANCELLED)
        return proceed(value)

    # Hooks sort by name, and these go just outside and just inside the one that holds the session.
    be_patient.__qualname__, keep_status.__qualname__ = "Sessions", "Sessions._open+"
    agent.hook("run", be_patient, layer="observe")
    agent.hook("run", keep_status, layer="observe")
    agent.hook("model", unless_cancelled, layer="observe")
    agent.hook("tool", unless_cancelled, layer="observe")
    return agent


def words_for(error: BaseException) -> str:
    """What a stranger may be told. A bug's own words could hold anything, so they go to the log."""
    if isinstance(error, ProviderError | StepFailed | SessionError):
        return str(error)
    return f"The agent failed with {type(error).__name__}. Its host's log has the details"


def log_failure(id: str, error: BaseException) -> None:
    is_bug = words_for(error) != str(error)
    logging.getLogger(__name__).error("Session %r: %s", id, error, exc_info=is_bug and error)


def state_of(store: Store, id: str) -> Json:
    return look_at(store, id)[0]


def look_at(store: Store, id: str) -> tuple[Json, Entries]:
    """How a session stands, and the log that says so."""
    if not (log := store.load(id)):
        raise SessionMissing(id, "this store")
    if log[-1].get("type") != "status" or log[-1]["status"] == "running":
        try:
            with store.hold(id):  # it is free, so its process died, or was no host
                log = store.load(id) or log
        except SessionBusy:
            return state_in(id, log, running=True), log
    return state_in(id, log), log


def state_in(id: str, log: Entries, running: bool = False) -> Json:
    last = next((e for e in reversed(log) if e.get("type") != "approval"), {})
    said = next((e for e in reversed(log) if "role" in e), {"role": ""})
    if running:
        last = status("running")
    elif last.get("type") == "status" and last["version"] != VERSION:
        raise SessionError(f"A newer version wrote session {id!r}: upgrade to read it")
    elif last.get("type") != "status" or last["status"] == "running":
        is_answer = said["role"] == "assistant" and not said.get("tool_calls") and answer_of(said)
        last = status("done", answer=is_answer) if is_answer else status("paused", reason="stopped")
    state = {"id": id, "status": last["status"]}
    state |= {"reason": last.get("reason", ""), "answer": last.get("answer", "")}
    requests = [] if state["status"] in GOING else waiting(log)
    shown = [{key: request[key] for key in ("id", "name", "arguments")} for request in requests]
    return state | {"approvals": shown}


def waiting_request(log: Entries, approval_id: str) -> Json:
    if found := [request for request in waiting(log) if request["id"] == approval_id]:
        return found[0]
    raise NotWaiting(approval_id)


def ask_to_cancel(store: Store, id: str) -> None:
    """The run that is under way pauses before its next request or call."""
    state, log = look_at(store, id)
    starts = [n for n, entry in enumerate(log) if entry == status("running")]
    if state["status"] == "running" and starts:
        with suppress(SessionBusy), store.hold(_cancel_id(id, starts[-1])) as append:
            append([status(CANCELLED)])


def _cancel_id(id: str, position: int) -> str:
    """By where the run began in the log, so that a later run is not cancelled too."""
    return f"{id}/cancel-{position}"


def _queued_task(log: Entries) -> str | None:
    """A task that was left in the log for a worker, and that no run has taken up."""
    for entry in reversed(log):
        if entry.get("role") == "user":
            break
        if entry.get("type") == "status" and entry.get("task") is not None:
            return str(entry["task"])
    return None
