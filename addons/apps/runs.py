"""Submit a run to the workers; wait for it, approve or deny a call of its, or cancel it."""

import argparse
import sys

from addons.apps.asking import described
from addons.apps.cli import EXIT_CODES
from addons.apps.flags import add_store, add_temporal, chosen_store
from addons.apps.temporal.client import Workers
from addons.apps.terminal import harmless
from hello_agents import Json

PATIENCE = 10  # seconds until `wait` says why it is silent


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    workers = Workers(chosen_store(flags), flags.temporal, flags.queue)
    if flags.verb == "submit":
        print(harmless(workers.submit(flags.task, flags.session)))
    elif flags.verb == "wait":
        return _report(_wait(workers, flags.session))
    elif flags.verb == "cancel":
        workers.cancel(flags.session)
    else:
        verdict = flags.verb == "approve" or flags.reason or False
        workers.decide(flags.session, flags.approval, verdict)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("hello-agents runs", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name in "submit", "wait", "approve", "deny", "cancel":
        verb = verbs.add_parser(name, allow_abbrev=False)
        if name == "submit":
            verb.add_argument("task", nargs="?", help="with none, the session carries on")
        verb.add_argument("--session" if name == "submit" else "session", help="the session's id")
        if name in ("approve", "deny"):
            verb.add_argument("approval", help="its id, which `wait` shows")
        if name == "deny":
            verb.add_argument("reason", nargs="?", help="for the model")
        add_store(verb)
        add_temporal(verb)
    return parser


def _wait(workers: Workers, session_id: str) -> Json:
    try:
        return workers.wait(session_id, PATIENCE)
    except TimeoutError as note:
        print(harmless(f"Still waiting. {note}"), file=sys.stderr)
    return workers.wait(session_id)


def _report(state: Json) -> int:
    if answer := state["answer"]:
        print(harmless(answer) if sys.stdout.isatty() else answer)
    if state["status"] != "done":
        print(harmless(f"{state['status'].capitalize()}: {state['reason']}"), file=sys.stderr)
    for request in state["approvals"]:
        print(request["id"], described(request["name"], request["arguments"]), file=sys.stderr)
    return EXIT_CODES.get(state["status"], EXIT_CODES["error"])
