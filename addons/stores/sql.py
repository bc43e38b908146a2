"""The tables and statements that SQLite and PostgreSQL have in common.

Each change is one statement, so a process that freezes between two of them holds no lock. Entries
are stored as bytes, a row for each append: a text or JSON column would refuse a NUL.
"""

import os
import threading
import time
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from addons.stores.leased import TIMEOUT, VERSION, LeasedStore

SCHEMA = f"""
CREATE TABLE IF NOT EXISTS hello_agents_sessions (
    key TEXT PRIMARY KEY, id {{bytes}} NOT NULL, holder TEXT, expires DOUBLE PRECISION NOT NULL);
CREATE TABLE IF NOT EXISTS hello_agents_entries (
    number {{serial}} PRIMARY KEY, key TEXT NOT NULL, lines {{bytes}} NOT NULL);
CREATE INDEX IF NOT EXISTS hello_agents_entries_key ON hello_agents_entries (key, number);
CREATE TABLE IF NOT EXISTS hello_agents_schema (version INTEGER PRIMARY KEY);
INSERT INTO hello_agents_schema VALUES ({VERSION}) ON CONFLICT DO NOTHING;
"""
HELD = "hello_agents_sessions WHERE key = ? AND holder = ?"
HAS_ENTRIES = "EXISTS (SELECT 1 FROM hello_agents_entries WHERE key = hello_agents_sessions.key)"
Rows = list[tuple[Any, ...]]


class SQLStore(LeasedStore):
    NOW: str  # the time in seconds
    KEEP_ROW = ""  # stops a takeover between an append's check and its write
    HAS_SCHEMA: str  # gives a row if the tables are there
    CONNECTIONS = 1  # at most, opened as they are needed

    def __init__(self, name: str, lease: float, passwords: Iterable[str] = ()) -> None:
        self._start_pool()
        self._gave_up = 0.0  # when a long wait last failed
        super().__init__(name, lease, passwords)

    def _start_pool(self) -> None:
        self._idle: list[Any] = []
        self._turns, self._process = threading.Semaphore(self.CONNECTIONS), os.getpid()

    @abstractmethod
    def _connect(self, idle: Any) -> Any:
        """The idle connection, if there is one and it is still good, or else a new one."""

    @abstractmethod
    def _execute(self, db: Any, statement: str, values: tuple[Any, ...]) -> Rows:
        """If this raises, the connection is not used again."""

    @abstractmethod
    def _create(self) -> None: ...

    def _sql(self, statement: str, *values: Any) -> Rows:
        if self._process != os.getpid():  # after a fork, the connections are the parent's
            self._start_pool()
        asked = time.monotonic()
        with self._turns:
            if asked < self._gave_up:  # or each thread in the queue would wait as long, in turn
                raise TimeoutError(f"no answer in {TIMEOUT} s")
            began, db = time.monotonic(), None
            with suppress(IndexError):
                db = self._idle.pop()
            try:
                rows = self._execute(db := self._connect(db), statement, values)
            except self.errors:
                if time.monotonic() - began > TIMEOUT / 2:
                    self._gave_up = time.monotonic()
                raise
            self._idle.append(db)
            return rows

    def close(self) -> None:
        """End the idle connections. Using the store again opens new ones."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _prepare(self) -> int:
        if not self._sql(self.HAS_SCHEMA):  # once they exist, no right to create tables is needed
            self._create()
        return int(self._sql("SELECT max(version) FROM hello_agents_schema")[0][0] or 0)

    def _take(self, key: str, holder: str, id: bytes) -> bool:
        statement = f"""
            INSERT INTO hello_agents_sessions VALUES (?, ?, ?, {self.NOW} + ?)
            ON CONFLICT (key) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
            WHERE hello_agents_sessions.expires < {self.NOW} RETURNING 1"""
        return bool(self._sql(statement, key, id, holder, self.lease))

    def _renew(self, key: str, holder: str) -> bool:
        statement = f"""
            UPDATE hello_agents_sessions SET expires = {self.NOW} + ?
            WHERE key = ? AND holder = ? RETURNING 1"""
        return bool(self._sql(statement, self.lease, key, holder))

    def _is_held(self, key: str) -> bool:
        statement = f"SELECT 1 FROM hello_agents_sessions WHERE key = ? AND expires >= {self.NOW}"
        return bool(self._sql(statement, key))

    def _release(self, key: str, holder: str) -> None:
        self._sql(f"DELETE FROM {HELD} AND NOT {HAS_ENTRIES}", key, holder)
        statement = "UPDATE hello_agents_sessions SET holder = NULL, expires = 0"
        self._sql(f"{statement} WHERE key = ? AND holder = ?", key, holder)

    def _append(self, key: str, holder: str, lines: bytes) -> bool:
        row = f"SELECT key, ? FROM {HELD} {self.KEEP_ROW}"
        statement = f"INSERT INTO hello_agents_entries (key, lines) {row} RETURNING 1"
        return bool(self._sql(statement, lines, key, holder))

    def _delete(self, key: str, holder: str) -> bool:
        held = f"SELECT key FROM {HELD} {self.KEEP_ROW}"
        self._sql(f"DELETE FROM hello_agents_entries WHERE key = ({held})", key, holder)
        return bool(self._sql(held, key, holder))

    def _load(self, key: str) -> list[bytes]:
        statement = "SELECT lines FROM hello_agents_entries WHERE key = ? ORDER BY number"
        return [lines for (lines,) in self._sql(statement, key)]

    def _ids(self) -> list[bytes]:
        statement = f"SELECT id FROM hello_agents_sessions WHERE {HAS_ENTRIES}"
        return [id for (id,) in self._sql(statement)]
