"""An agent behind the real server on loopback, in a thread or as the command, and a client."""

import json
import socket
import threading
from contextlib import contextmanager

import requests

from addons.apps.server.app import Server, create_app
from addons.models.scripted import Scripted
from addons.sessions import Sessions
from hello_agents import Agent
from tests.support.command import start
from tests.support.services import need_module, until


class Client:
    def __init__(self, url):
        self.url = url

    def ask(self, method, path, body=None, **options):
        return requests.request(method, self.url + path, json=body, timeout=60, **options)

    def get(self, path, **options):
        return self.ask("GET", path, **options)

    def post(self, path, **body):
        return self.ask("POST", path, body or None)

    def chat(self, text="Go.", **more):
        messages = [{"role": "user", "content": text}]
        return self.post("/v1/chat/completions", **{"messages": messages} | more)

    def state(self, id="s"):
        return self.get(f"/v1/sessions/{id}").json()

    def settled(self, id="s"):
        return until(lambda: (state := self.state(id))["status"] != "running" and state)

    def events(self, id="s", after=None):
        """Each event's fields. A heartbeat is {"": "heartbeat"}."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.get(f"/v1/sessions/{id}/events", headers=headers, stream=True) as response:
            assert response.headers["Content-Type"].startswith("text/event-stream")
            fields = {}
            for line in response.iter_lines(decode_unicode=True):
                if line:
                    name, _, value = line.partition(": ")
                    fields[name] = json.loads(value) if name == "data" else value
                else:
                    yield fields
                    fields = {}

    def openai(self, **options):
        return need_module("openai").OpenAI(base_url=f"{self.url}/v1", **{"api_key": "-"} | options)


class Served(Client):
    def __init__(self, store, model=(), tools=(), addons=(), wrap=lambda agent: agent, **options):
        self.model, self.sessions = model if callable(model) else Scripted(model), Sessions(store)
        self.agent = wrap(Agent(self.model, tools, [self.sessions, *addons], system="Be brief."))
        self.app = create_app(self.agent, **options)
        listener = socket.create_server(("127.0.0.1", 0))
        self.address, self.server = listener.getsockname(), Server(self.app)
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self.thread.start()
        super().__init__(f"http://127.0.0.1:{self.address[1]}")

    def stop(self):
        self.server.should_exit = True
        self.thread.join(60)


@contextmanager
def serving(*flags, **options):
    """`hello-agents serve` in a process of its own, which is `client.process`."""
    with start("serve", "--port", 0, *flags, **options) as process:
        try:
            said = [""]
            while not (line := process.stderr.readline()).startswith("Serving at "):
                said.append(line)
                assert line, "".join(said)
            client = Client(line.split()[-1].removesuffix("/v1"))
            client.process = process
            yield client
        finally:
            process.kill()


class Gate:
    """Lets a test hold a model or a tool in mid-step."""

    def __init__(self):
        self.reached, self.opened = threading.Semaphore(0), threading.Event()

    def wait(self):
        self.reached.release()
        assert self.opened.wait(60)

    def then(self, reply):
        return lambda request: self.wait() or reply

    def is_reached(self):
        return self.reached.acquire(timeout=60)
