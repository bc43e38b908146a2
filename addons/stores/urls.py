"""Keeps the password in a database's URL out of names and errors."""

import re
from urllib.parse import unquote


def without_passwords(url: str) -> tuple[str, list[str]]:
    """The URL as it may be shown, and the texts that must never be."""
    # A parser would take the rest of a password with one of these in it for the host, and quote it.
    if not (parts := re.fullmatch(r"([\w+]+://)(?:([^@/?#]*)@)?([^@?]*)(?:\?([^@]*))?", url)):
        raise ValueError(
            "A database's URL is scheme://user:password@host/name. In the user and the password, "
            "write @ as %40, / as %2F, ? as %3F, # as %23 and % as %25"
        )
    scheme, user, place, query = parts.groups("")
    found = [user.partition(":")[2], *re.findall(r"password=([^&]*)", query)]
    return scheme + place, [form for text in found if text for form in (text, unquote(text))]
