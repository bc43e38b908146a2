"""Real PostgreSQL, Redis and Temporal servers on loopback, which a test may kill or freeze."""

import importlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

PASSWORD = "hunter2-is-secret"


def need(found, what):
    """On a developer's machine a missing part skips its tests. In CI it fails them."""
    if not found:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"Needs {what}")
    return found


def need_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        need(False, f"the package {name}: see .ci/run")


def slow_if_served(names):
    served = ("postgres", "redis")
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in served)) for name in names]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(check, seconds=60):
    """The first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "It never happened"
        time.sleep(0.02)
    return value


class Service:
    user = None

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="hello-agents-")), free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self):
        pass

    def start(self):
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self.command())), cwd=self.folder, stdout=output, stderr=output,
                user=self.user,
            )  # fmt: skip
        until(self._has_started)

    def _has_started(self):
        assert self.process.poll() is None, (self.folder / "output").read_text(encoding="utf-8")
        with suppress(Exception):
            return self.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Postgres(Service):
    def prepare(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = need(shutil.which("initdb") or (debian and debian[-1]), "PostgreSQL's initdb")
        self.programs = Path(initdb).resolve().parent
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        if os.geteuid() == 0:  # it refuses to run as root
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        flags = "--no-sync -D data -U tester -A password --pwfile password -E UTF8 --no-locale"
        subprocess.run(
            [initdb, *flags.split()], cwd=self.folder, user=self.user, check=True,
            capture_output=True,
        )  # fmt: skip
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def command(self):
        where = "-h", "127.0.0.1", "-p", self.port, "-k", ""
        return self.programs / "postgres", "-D", "data", *where

    def sql(self, statement, url=None):
        with need_module("psycopg").connect(url or self.url, autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.description and cursor.fetchall()

    def ping(self):
        return self.sql("SELECT 1")

    def empty(self):
        self.sql(f"CREATE SCHEMA {(name := 's' + secrets.token_hex(6))}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def kill(self):
        self.process.send_signal(signal.SIGQUIT)  # a crash, and its child processes go too
        self.process.wait()


class Redis(Service):
    def command(self):
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        program = need(shutil.which("redis-server"), "redis-server on the PATH")
        durable = [
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--maxmemory-policy",
            "noeviction",
        ]
        where = "--bind", "127.0.0.1", "--port", self.port
        return program, *where, "--requirepass", PASSWORD, *durable

    def client(self):
        return need_module("redis").Redis.from_url(self.url)

    def ping(self):
        return self.client().dbsize() is not None

    def empty(self):
        self.client().flushall()
        return self.url


class Temporal(Service):
    def command(self):
        self.program = need(shutil.which("temporal"), "temporal on the PATH")
        self.address = f"127.0.0.1:{self.port}"
        flags = "--headless", "--ip", "127.0.0.1", "--port", self.port
        return self.program, "server", "start-dev", *flags

    def cli(self, *arguments):
        command = [self.program, *arguments, "--address", self.address]
        return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout

    def ping(self):
        return self.cli("workflow", "count")
