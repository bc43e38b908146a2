"""The server under load: python -m tests.benchmarks.server [--store URL]

The command, its model and its clients are three processes. The model repeats each task, so that a
crossed answer shows. First 100 chats at once against a model that takes 0.5 s, five times, whole
and streamed. Then 10,000 runs against a model that takes no time. It needs Linux, for /proc.
"""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from tests.support.served import serving
from tests.support.server import Server

AT_ONCE, DELAY, RUNS = 100, 0.5, 10_000
SLOWER_TARGET, GROWTH_TARGET = 4, 1.1


def echo(body):
    task = body["messages"][-1]["content"]
    said = {"deltas": [{"content": c} for c in task]} if body.get("stream") else {}
    return (said or {"message": {"content": task}}) | {"delay": DELAY * task.startswith("slow")}


def model(pipe):
    pipe.send(Server([echo], repeat=True).url)
    pipe.recv()


def chat(server, task, stream):
    connection = HTTPConnection(server.url.removeprefix("http://"))
    body = {"messages": [{"role": "user", "content": task}], "stream": stream}
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    text = connection.getresponse().read().decode()
    connection.close()
    assert "".join(re.findall(r'"content": "(.*?)"', text)) == task, text


def seconds(server, tasks, at_once, streams):
    began = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda n: chat(server, tasks[n], streams(n)), range(len(tasks))))
    return time.perf_counter() - began


def megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text(encoding="utf-8")
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1000


def main(store, runs):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=model, args=(theirs,), daemon=True).start()
    flags, missed = ["--store", store] if store else [], False
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(*flags, cwd=folder, server=SimpleNamespace(url=ours.recv())) as server,
    ):
        tasks = [f"slow {n}" for n in range(AT_ONCE)]
        for name, streams in ("whole", lambda n: False), ("streamed", lambda n: True):
            one = seconds(server, tasks[:1], 1, streams)
            times = [seconds(server, tasks, AT_ONCE, streams) / DELAY for _ in range(5)]
            missed |= max(times) > SLOWER_TARGET
            print(f"{name}: one run {one / DELAY:.2f} times the model's time, {AT_ONCE} at once",
                  f"{median(times):.2f} (worst {max(times):.2f})")  # fmt: skip
        sizes = []
        for done in range(1000, runs + 1, 1000):
            tasks = [f"task {n}" for n in range(done - 1000, done)]
            took = seconds(server, tasks, 20, lambda n: n % 2 == 0)
            sizes.append(megabytes(server))
            print(f"{done:6} runs: {sizes[-1]:.1f} MB, {1000 / took:.0f} runs a second")
    return missed or bool(sizes and sizes[-1] / sizes[0] > GROWTH_TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="default: a temporary folder")
    parser.add_argument("--runs", type=int, default=RUNS)
    sys.exit(main(**vars(parser.parse_args())))
