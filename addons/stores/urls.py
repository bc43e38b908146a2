"""Chooses a store by its URL, and keeps the URL's password out of names and errors."""

import importlib
import re
from typing import Any
from urllib.parse import unquote

STORES = {"sqlite": "SQLiteStore", "postgres": "PostgresStore", "redis": "RedisStore"}  # by module
SCHEMES = r"(?P<sqlite>sqlite)|(?P<postgres>postgres(ql)?)(\+\w+)?|(?P<redis>rediss?)"
ENCODE = "In a user or a password, percent-encode all but letters and digits, such as @ as %40"


def open_url(url: str) -> Any:
    module, url = read_url(url)
    return getattr(load(module), STORES[module])(url)


def read_url(url: str) -> tuple[str, str]:
    """The store's module, and the tidied URL. No error repeats the URL."""
    scheme, _, rest = url.strip().partition(":")
    if not (found := re.fullmatch(SCHEMES, scheme.lower())):
        raise ValueError(
            "That looks like a database's address, but doesn't begin with sqlite:///, "
            "postgresql://, redis:// or rediss://. Is there a quote or a typing mistake?"
        )
    module = next(name for name in STORES if found[name])
    return module, f"{scheme.lower().partition('+')[0]}:{rest}"  # "+psycopg" is for SQLAlchemy


def load(module: str) -> Any:
    """Only now, because each store needs its own library."""
    try:
        return importlib.import_module(name := f"addons.stores.{module}")
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ImportError(f"That store is not here. Run: hello-agents copy {module}") from None


def without_passwords(url: str) -> tuple[str, list[str]]:
    """The URL as it may be shown, and the texts that must never be."""
    # A parser would take the rest of a password with one of these in it for the host, and quote it.
    if not (parts := re.fullmatch(r"(\w+://)(?:([^@/?#]*)@)?([^@＠?]*)(?:\?([^@]*))?", url)):
        raise ValueError(f"A database's URL is scheme://user:password@host/name. {ENCODE}")
    scheme, user, place, query = parts.groups("")
    found = [user.partition(":")[2], *re.findall(r"password=([^&]*)", query)]
    return scheme + place, [form for text in found if text for form in (text, unquote(text))]
