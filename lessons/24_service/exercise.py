"""Lesson 24: sessions in a database, with one writer even when processes die or freeze.

Fill in each TODO, then run: pytest lessons/24_service -x
"""

import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from addons.sessions import SessionBusy, SessionLost  # noqa: F401
from hello_agents import Json

LEASE = 15  # seconds


class Lease(NamedTuple):
    holder: str  # a random name, new for each run
    expires: float


class Tables:
    """All of the SQL. You get one from `store.transaction()`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.sql = db.execute
        self.sql("CREATE TABLE IF NOT EXISTS leases (id PRIMARY KEY, holder, expires)")
        self.sql("CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, id, json)")

    def lease(self, id: str) -> Lease | None:
        row = self.sql("SELECT holder, expires FROM leases WHERE id = ?", [id]).fetchone()
        return Lease(*row) if row else None

    def set_lease(self, id: str, lease: Lease) -> None:
        self.sql("REPLACE INTO leases VALUES (?, ?, ?)", [id, *lease])

    def drop_lease(self, id: str) -> None:
        self.sql("DELETE FROM leases WHERE id = ?", [id])

    def add(self, id: str, entry: Json) -> None:
        self.sql("INSERT INTO entries (id, json) VALUES (?, ?)", [id, json.dumps(entry)])

    def entries(self, id: str) -> list[Json]:
        rows = self.sql("SELECT json FROM entries WHERE id = ? ORDER BY number", [id])
        return [json.loads(text) for (text,) in rows]


class Database:
    """As much of a store as a run needs: `Sessions(Database(path))`."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.path, self.clock = path, clock

    @contextmanager
    def transaction(self) -> Iterator[Tables]:
        """No other process gets in during the block. An exception undoes all of it."""
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield Tables(db)

    def load(self, id: str) -> list[Json]:
        with self.transaction() as tables:
            return tables.entries(id)

    @contextmanager
    def hold(self, id: str) -> Iterator[Callable[[list[Json]], None]]:
        holder = secrets.token_hex(16)
        self.take(id, holder)
        try:
            yield lambda entries: self.append(id, holder, entries)
        finally:
            self.release(id, holder)

    def take(self, id: str, holder: str) -> None:
        """Become the holder, or raise SessionBusy(id)."""
        # TODO: a lease that has run out is as good as none.
        raise NotImplementedError("Write take: look at the lease, and set your own.")

    def append(self, id: str, holder: str, entries: list[Json]) -> None:
        """Store the entries and renew the lease, or raise SessionLost(id)."""
        # TODO: check the holder and write in one transaction.
        raise NotImplementedError("Write append: store entries only for the holder.")

    def release(self, id: str, holder: str) -> None:
        """Give up the lease, if it is still this holder's."""
        # TODO: by now, the lease may be another's, or gone.
        raise NotImplementedError("Write release: drop the lease if it is yours.")
