"""The jobs that run `stream` and `serve` as a user does, in processes of their own."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from postprint.claims.run import JobFailedError
from postprint.core import extras
from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from ..api.gate import OSCS
from ..cli.messages import as_objects
from .experiments import draw

CLIENTS = 32
_COMMAND = [sys.executable, "-P", "-m", "postprint", "oscs"]
# The baseline for throughput: the same server, saving only at its checkpoints.
_WITHOUT_JOURNAL = (
    "import runpy; from postprint.safety.oscs.files.journal import Journal; "
    "Journal.record = lambda self: b''; Journal.write = lambda self, record: None; "
    "runpy.run_module('postprint', run_name='__main__')"
)
_Exchange = tuple[float, dict[str, Any], float]


def load_server(seed: int, requests: int) -> dict[str, Any]:
    """Send single scores from many clients, then replay them, in the server's order, elsewhere."""
    extras.require("serve", "Measuring the server")
    benign, scores, _ = draw("G(2.5)", seed, items=requests)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gate.json")
        OSCS().fit(benign).save(path)
        _, bare_seconds = _load(
            path, scores, [sys.executable, "-P", "-c", _WITHOUT_JOURNAL, "oscs"]
        )
        OSCS().fit(benign).save(path, force=True)
        exchanges, seconds = _load(path, scores, _COMMAND)
        saved = OSCS.load(path).status()["seen"]
        exchanges.sort(key=lambda exchange: exchange[1]["t"])
        sent, answers, latencies = zip(*exchanges, strict=True)

        OSCS().fit(benign).save(path, force=True)
        cut = int(np.random.default_rng(seed).integers(1, requests))
        streamed = _stream(path, sent[:cut]) + _stream(path, sent[cut:])
    gate = OSCS().fit(benign)
    others = {"server": answers, "stream": streamed, "decide": [vars(gate.decide(s)) for s in sent]}
    expected = as_objects(OSCS().fit(benign).decide_many(sent))
    differing = {
        name: sum(one != other for one, other in zip(found, expected, strict=True))
        for name, found in others.items()
    }
    missing = set(range(1, requests + 1)) - {answer["t"] for answer in answers}
    return {
        "differing": differing,
        "gaps": len(missing) + abs(requests - saved),
        "requests_per_second": requests / seconds,
        "without_journal": requests / bare_seconds,
        "median_ms": 1e3 * np.median(latencies),
        "p99_ms": 1e3 * np.quantile(latencies, 0.99),
    }


def kill_server(seed: int) -> dict[str, int]:
    """Kill a busy server. Count the answers that its gate forgot, or remembers otherwise."""
    extras.require("serve", "Measuring the server")
    benign, scores, _ = draw("G(2.5)", seed, items=3000)
    last, exchanges = int(np.random.default_rng(seed).integers(100, 1500)), list[_Exchange]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gate.json")
        OSCS().fit(benign).save(path)
        with _serving(path, _COMMAND) as (child, port):

            def note(exchange: _Exchange) -> None:
                exchanges.append(exchange)
                if len(exchanges) == last:
                    child.kill()

            asyncio.run(_send_all(port, scores.tolist(), note, may_fail=True))
        status = OSCS.load(path).status()
    if len(exchanges) < last:
        raise JobFailedError("the server stopped answering before it was killed.")
    answers = [answer for _, answer, _ in exchanges]
    forgotten = sum(answer["t"] > status["seen"] for answer in answers)
    uncounted = sum(answer["accept"] for answer in answers) - status["accepted"]
    return {"answered": len(answers), "lost": max(forgotten, uncounted)}


def kill_stream(seed: int) -> bool:
    """Kill a `stream` that saves all the time. Return whether its file resumes exactly."""
    benign, scores, _ = draw("G(2.5)", seed, items=1000)
    rng = np.random.default_rng(seed)
    answered = int(rng.integers(20, 200))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gate.json")
        OSCS().fit(benign).save(path)
        command = [*_COMMAND, "stream", str(path), "--checkpoint-every", "1"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdin
            assert child.stdout
            round_trip = 0.0
            for number, score in enumerate(scores[: answered + 1].tolist()):
                started = time.perf_counter()
                child.stdin.write(f"{score!r}\n".encode())
                child.stdin.flush()
                if number < answered:
                    child.stdout.readline()
                    round_trip = time.perf_counter() - started
            time.sleep(rng.random() * round_trip)  # most of a round trip is the save
            child.kill()
        try:
            resumed = OSCS.load(path)
            resumed.save(path)  # the lock died with its holder
        except InputError:
            return False
    seen = resumed.status()["seen"]
    whole = list(OSCS().fit(benign).decide_many(scores))
    return bool(seen >= answered and list(resumed.decide_many(scores[seen:])) == whole[seen:])


def decide_batches(seed: int, batches: int) -> int:
    """Decide batches of 100,000 scores, and return how many the gate has seen."""
    gate = OSCS().fit(draw("G(2.5)", seed).benign)
    for batch in range(batches):
        gate.decide_many(draw("G(2.5)", seed + batch + 1, items=100_000).scores)
    return int(gate.status()["seen"])


def _stream(path: Path, scores: tuple[float, ...]) -> list[dict[str, Any]]:
    lines = "".join(f"{score!r}\n" for score in scores)
    command = [*_COMMAND, "stream", str(path)]
    child = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    answers = map(json.loads, child.stdout.splitlines())
    return [{key: value for key, value in each.items() if key != "score"} for each in answers]


def _load(path: Path, scores: Floats, program: list[str]) -> tuple[list[_Exchange], float]:
    exchanges: list[_Exchange] = []
    with _serving(path, program) as (_, port):
        started = time.perf_counter()
        asyncio.run(_send_all(port, scores.tolist(), exchanges.append))
        return exchanges, time.perf_counter() - started


@contextlib.contextmanager
def _serving(path: Path, program: list[str]) -> Iterator[tuple[subprocess.Popen[str], int]]:
    command = [*program, "serve", str(path), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if "OSCS_TOKEN" not in name}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as child:
        try:
            assert child.stderr
            said = ""
            for said in child.stderr:
                if match := re.match(r"Listening on .*:(\d+)", said):
                    yield child, int(match[1])
                    return
            raise JobFailedError(f"the server did not start. {said}")
        finally:
            child.terminate()
            child.communicate()


async def _send_all(
    port: int, scores: list[float], note: Callable[[_Exchange], None], *, may_fail: bool = False
) -> None:
    """Note each score, its answer and its latency. Each client keeps its one connection."""

    async def client(own: list[float]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            for score in own:
                body = json.dumps({"score": score})
                head = f"POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
                started = time.perf_counter()
                writer.write(f"{head}\r\n\r\n{body}".encode())
                headers = await reader.readuntil(b"\r\n\r\n")
                [length] = re.findall(rb"content-length: (\d+)", headers)
                answer = json.loads(await reader.readexactly(int(length)))
                note((score, answer, time.perf_counter() - started))

    clients = (client(scores[first::CLIENTS]) for first in range(CLIENTS))
    await asyncio.gather(*clients, return_exceptions=may_fail)
