"""List, show, fork, copy or delete saved sessions."""

import argparse

from addons.apps.flags import add_store, chosen_store
from addons.apps.terminal import harmless
from addons.sessions import Sessions
from addons.stores.transfer import copy_sessions
from hello_agents import Json, text_of


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("hello-agents sessions", description=__doc__)
    parser.add_argument("verb", nargs="?", choices=["list", "show", "fork", "copy", "delete"])
    parser.add_argument("id", nargs="?", help="the session")
    parser.add_argument("new_id", nargs="?", help="for fork: the copy's id")
    add_store(parser)
    parser.add_argument("--to", metavar="WHERE", help="for copy: another folder or URL")
    flags = parser.parse_intermixed_args(argv)
    verb = flags.verb or "list"
    wrong_id = verb != "copy" and (flags.id is None) != (verb == "list")
    if wrong_id or (flags.new_id and verb != "fork") or bool(flags.to) != (verb == "copy"):
        forms = "list, show ID, fork ID [NEW_ID], copy [ID] --to WHERE, delete ID"
        parser.error(f"expected one of: {forms}")
    if flags.to == chosen_store(flags):
        raise ValueError("--to names the store that is being copied")
    sessions = Sessions(chosen_store(flags))
    if verb == "list":
        for id in sessions.list():
            print(harmless(id))
    elif verb == "show":
        for entry in sessions.load(flags.id):
            print(harmless(_as_lines(entry)), end="")
    elif verb == "fork":
        print(harmless(sessions.fork(flags.id, flags.new_id)))
    elif verb == "copy":
        print(f"Sessions copied: {copy_sessions(sessions.store, flags.to, flags.id)}")
    else:
        sessions.delete(flags.id)
    return 0


def _as_lines(entry: Json) -> str:
    """A message's text and calls. An add-on's entry has neither."""
    lines = [f"{entry['role']}: {text_of(entry)}\n"] if "role" in entry and text_of(entry) else []
    for call in entry.get("tool_calls") or []:
        lines.append("call: {name} {arguments}\n".format_map(call["function"]))
    return "".join(lines)
