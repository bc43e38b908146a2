"""Sessions in one SQLite file, which the processes of one machine can share.

    agent = Agent(llm, tools, addons=[Sessions("sqlite:///sessions.db")])

Three slashes lead to a relative path, and four to an absolute one. It needs a local disk.
"""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from addons.stores.leased import LEASE, TIMEOUT
from addons.stores.sql import SCHEMA, Rows, SQLStore


class SQLiteStore(SQLStore):
    errors = (sqlite3.Error, OSError)
    NOW = "(julianday('now') - 2440587.5) * 86400"
    HAS_SCHEMA = "SELECT 1 FROM sqlite_master WHERE name = 'hello_agents_schema'"

    def __init__(self, url: str, lease: float = LEASE) -> None:
        if not (found := re.fullmatch(r"(?i)sqlite:///(?!:memory:)([^?]+)", url)):
            raise ValueError(
                "Write sqlite:///relative.db or sqlite:////absolute.db, with no options"
            )
        self.path = Path(found[1]).expanduser().absolute()  # a tool may change directory
        self.files = [Path(f"{self.path}{end}") for end in ("", "-wal", "-shm", ".lock")]
        super().__init__(f"sqlite:///{self.path}", lease)

    def _connect(self, idle: sqlite3.Connection | None) -> sqlite3.Connection:
        if idle:
            return idle
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Of two processes that turn on WAL at once, SQLite refuses one without waiting.
        with FileLock(f"{self.path}.lock", TIMEOUT):
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            db = sqlite3.connect(self.path, TIMEOUT, isolation_level=None, check_same_thread=False)
            # WAL lets others read while one writes. FULL syncs each append before it returns.
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        return db

    def _execute(self, db: Any, statement: str, values: tuple[Any, ...]) -> Rows:
        try:
            return list(db.execute(statement, values))
        except sqlite3.Error:
            db.close()
            raise

    def _create(self) -> None:
        schema = SCHEMA.format(bytes="BLOB", serial="INTEGER")
        with closing(self._connect(None)) as db:
            db.executescript(f"BEGIN IMMEDIATE; {schema} COMMIT")
