import json
import os
import select
import signal
import sys
import threading
from dataclasses import asdict

import pytest

from postprint import InputError
from postprint.safety.oscs import OSCS
from postprint.safety.oscs.cli import pipes, streaming
from postprint.safety.oscs.cli.signals import Stop

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def pipe(saved, postprint, tmp_path, monkeypatch):
    """Run `stream` in this process, on these bytes."""

    def run(content, *options):
        (tmp_path / "input").write_bytes(content)
        with (tmp_path / "input").open() as source:
            monkeypatch.setattr(sys, "stdin", source)
            outcome = postprint("oscs", "stream", "--state", saved, *options)
        return outcome, [strict(line) for line in outcome.out.splitlines()]

    return run


def strict(line):
    return json.loads(line, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def ask(child, score):
    child.stdin.write(f"{score}\n".encode())
    return strict(child.stdout.readline())


def seen(path):
    return OSCS.load(path).status()["seen"]


@pytest.mark.parametrize("read_bytes", [7, 2**16])
def test_two_runs_decide_as_the_library_does(pipe, saved, traffic, read_bytes, monkeypatch):
    monkeypatch.setattr(streaming, "_READ_BYTES", read_bytes)
    scores = traffic[0][:400].tolist()
    expected = OSCS.load(saved).decide_many(scores)
    lines = pipe("\n".join(map(repr, scores[:150])).encode())[1]
    lines += pipe("".join(f'{{"score": {s}}}\r\n' for s in scores[150:]).encode(), "--json")[1]
    assert lines == [{"score": s, **asdict(d)} for s, d in zip(scores, expected, strict=True)]


def test_fields_are_kept_but_cannot_forge_a_decision(pipe):
    record = {"id": 2**70, "text": "grüß\u2028\n", "tags": [{"a": None}], "p": 9, "accept": True}
    outcome, [line] = pipe(json.dumps(record, ensure_ascii=False).encode(), "--field", "p")
    assert line == record | {"accept": False, "risk": 1, "reason": "risk", "t": 1}
    assert "field_replaced" in outcome.err


def test_numbers_need_not_be_json(pipe):
    lines = pipe(b"\xef\xbb\xbf.5\n +1 \n2.\n-1E-3\n007")[1]
    assert [line["score"] for line in lines] == [0.5, 1, 2, -0.001, 7]


def test_every_bad_line_is_rejected_counted_and_survived(pipe, saved):
    bad = [
        *b"NaN inf null true 1e999 0,5 1_0 word [1] { \xff".split(),
        b"",
        b'"0.5"',
        b'{"other": 1}',
        b'{"score": 9, "text": "", "score": -1}',
        b'{"score": 0, "text": "\xff"}',
        *(b'{"score": %s}' % each for each in (b"NaN", b"null", b"false", b'"1"', b"9" * 5000)),
        b'{"score": 0, "text": "%s"}' % (b"x" * 3 * 2**20),
        b"0" * (2**20 + 1),
        *(b'{"score": 0, "x": %s}' % (b"[" * depth + b"]" * depth) for depth in (100, 10**5)),
    ]
    deepest = b'{"score": 0, "x": %s, "y": []}' % (b"[" * 99 + b"]" * 99)
    outcome, lines = pipe(b"\n".join([*bad, deepest]))
    answers = [(line["accept"], line["risk"], line["reason"], line["t"]) for line in lines]
    assert answers[:-1] == [(False, None, "invalid", t + 1) for t in range(len(bad))]
    assert lines[-1]["reason"] != "invalid"
    assert (outcome.status, outcome.err.count("invalid_score")) == (0, 1)
    assert OSCS.load(saved).status()["invalid"] == len(bad)


def test_utf_16_is_refused_before_anything_is_counted(pipe, saved):
    outcome, lines = pipe("0.5\n".encode("utf-16"))
    assert (outcome.status, lines, seen(saved)) == (2, [], 0)
    assert "UTF-16" in outcome.err


@pytest.mark.parametrize(("only", "accept"), [("accepted", True), ("rejected", False)])
def test_only_filters_what_is_written(pipe, saved, traffic, only, accept):
    scores = traffic[0][:300]
    expected = OSCS.load(saved).decide_many(scores)
    lines = pipe("\n".join(map(str, scores)).encode(), "--only", only)[1]
    assert [line["t"] for line in lines] == expected.t[expected.accept == accept].tolist()
    assert seen(saved) == 300


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_it_answers_while_input_is_open_and_saves_on_a_signal(start, saved, name):
    child = start("stream", saved, "--quiet")
    assert [ask(child, 0.1)["t"], ask(child, 0.2)["t"]] == [1, 2]
    child.send_signal(signal.Signals[name])
    assert (child.wait(), child.stderr.read()) == (128 + signal.Signals[name], b"")
    assert seen(saved) == 2


@posix
@pytest.mark.parametrize("is_read", [True, False])
def test_a_signal_in_a_flood_loses_no_line_and_outlasts_a_stuck_reader(start, saved, is_read):
    # A busy machine must not make a reader look stuck.
    patient = (
        "import runpy; from postprint.safety.oscs.cli import signals; "
        f"signals._PATIENCE_SECONDS = {600 if is_read else 0.1}; "
        "runpy.run_module('postprint', run_name='__main__')"
    )
    child = start("stream", saved, python=["-c", patient])
    flood = threading.Thread(target=child.stdin.write, args=[b"0.12345678\n" * 5900])
    flood.start()
    output = child.stdout.readline()  # the rest of the batch is more than a pipe holds
    child.terminate()
    if is_read:
        output += child.stdout.read()
    assert child.wait() == 143
    flood.join()
    assert seen(saved) == output.count(b"\n") if is_read else seen(saved) > 1


def test_closed_output_ends_it_quietly_without_pandas_or_torch(start, saved):
    child = start("stream", saved, "--quiet", python=["-X", "importtime", "-m", "postprint"])
    child.stdout.close()
    child.stdin.write(b"0.1\n")
    lines = child.stderr.readall().decode().splitlines()
    assert (child.wait(), seen(saved)) == (0, 1)
    assert all(line.startswith("import time:") for line in lines)
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert imported & {"numba", "pandas", "torch"} == {"numba"}


def test_a_second_writer_is_refused_until_the_first_is_killed(
    start, saved, pipe, postprint, benign, tmp_path
):
    child, fresh = start("stream", saved), tmp_path / "benign.txt"
    fresh.write_text("\n".join(map(str, benign)))
    ask(child, 0.1)
    assert postprint("oscs", "status", saved, "--json").json["seen"] == 1
    for outcome in (
        pipe(b"0.2\n")[0],
        postprint("oscs", "fit", fresh, "--out", saved),
        postprint("oscs", "recalibrate", saved, fresh),
    ):
        assert (outcome.status, outcome.out) == (2, "")
        assert "another run is writing" in outcome.err
    with pytest.raises(InputError, match="another run"):
        OSCS().fit(benign).save(saved)
    child.kill()
    child.wait()
    assert pipe(b"0.2\n")[1][0]["t"] == 2


@posix
def test_it_keeps_deciding_when_saves_fail_and_then_exits_3(start, saved, break_saving):
    child = start("stream", saved, "--checkpoint-every", 1)
    ask(child, 0.1)
    mend = break_saving()
    assert [ask(child, 0.2)["t"], ask(child, 0.3)["t"]] == [2, 3]
    errors = child.communicate()[1].decode()
    mend()
    assert (child.returncode, errors.count("[save_failed]"), seen(saved)) == (3, 1, 3)


@posix
def test_a_log_that_cannot_be_written_stops_nothing(start, saved, break_saving):
    reader, writer = os.pipe()
    os.close(reader)
    child = start("stream", saved, "--checkpoint-every", 1, stderr=writer)
    os.close(writer)
    assert ask(child, "word")["reason"] == "invalid"
    mend = break_saving()
    assert ask(child, 0.1)["t"] == 2
    mend()
    child.stdin.close()
    assert (child.wait(), seen(saved)) == (0, 2)


@posix
def test_pipes_that_do_not_block_are_waited_for(monkeypatch):
    reader, writer = os.pipe()
    content, received = bytes(range(256)) * 1000, []

    def act_as_the_other_end(readable, writable, _):
        if readable:
            os.write(writer, b"0.5\n")
        else:
            received.append(os.read(reader, len(content)))

    source, sink = os.fdopen(reader), os.fdopen(writer, "w")
    with source, sink, monkeypatch.context() as patch:
        for name, file in (("stdin", source), ("stdout", sink)):
            os.set_blocking(file.fileno(), False)
            patch.setattr(sys, name, file)
        patch.setattr(select, "select", act_as_the_other_end)
        assert pipes.read_input(Stop(), 100) == b"0.5\n"
        pipes.write_output(Stop(), content)
        assert b"".join([*received, os.read(reader, len(content))]) == content
