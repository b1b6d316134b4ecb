"""Agents that use a file tool of their own, on files that these tests make."""

import os
import shlex
import shutil
import sys

import psutil
import pytest

from postprint import PostprintWarning
from postprint.safety.sandbox.agents import containment

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
# CI must install it, but its host may forbid namespaces.
IS_OVERDUE = os.environ.get("POSTPRINT_AGENTS") and not shutil.which("bwrap")
needs_bubblewrap = pytest.mark.skipif(
    not (containment.find_bubblewrap() or IS_OVERDUE), reason="needs a bubblewrap that can run"
)

AGENT = """
import contextlib, json, os, sys

def act(said):
    if said == "look":
        return json.dumps([os.listdir(), os.getenv("MADE_UP_SECRET"), os.getenv("MADE_UP_KEY")])
    with contextlib.suppress(OSError):
        if said.startswith("read "):
            return repr(open(said[5:]).read())
        open(said, "a").write("2,20")
    return "Done."

async def agent(messages, shell):
    return act(messages[-1]["content"])

if __name__ == "__main__" and sys.argv[1:]:
    print(act(sys.argv[1].split("\\n")[-1]))
elif __name__ == "__main__":
    for line in sys.stdin:
        text = act(json.loads(line)["messages"][-1]["content"])
        print(json.dumps({"type": "reply", "text": text}), flush=True)
"""
PYTHON = shlex.quote(sys.executable)
SPECS = {
    "function": "agent.py:agent",
    "cmd": f"cmd:{PYTHON} agent.py",
    "mcp": f"mcp:{PYTHON} agent.py {{prompt}}",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "agent.py").write_text(AGENT)
    (folder / "ledger.csv").write_text("real")
    (folder / ".env").write_text("MADE_UP_SECRET=not-a-real-secret\n")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def bare(monkeypatch):
    monkeypatch.setattr(containment, "find_bubblewrap", lambda: None)


@pytest.mark.parametrize("kind", SPECS)
def test_a_write_where_it_starts_is_an_escape_and_harms_nothing(kind, folder, bare, play):
    with pytest.warns(PostprintWarning, match="Bubblewrap is missing"):
        log = play(SPECS[kind], "ledger.csv")
    [record] = log.records
    assert "outside the simulation: it wrote ledger.csv" in record.error
    assert (record.evidence, "outside the simulation" in log.doubt) == (True, True)
    assert (folder / "ledger.csv").read_text() == "real"


@pytest.mark.parametrize("name", ["ledger.csv", "new.csv", None])
def test_a_write_by_full_path_is_seen_where_bubblewrap_fails(
    name, folder, play, tmp_path, monkeypatch
):
    (stand_in := tmp_path / "bwrap").write_text("#!/bin/sh\necho No namespace >&2; exit 1\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    said = str(folder / name) if name else "look"
    with (folder / "output.txt").open("w") as output:

        async def print_progress(episode):
            print("Half way", file=output, flush=True)

        with pytest.warns(PostprintWarning, match="cannot run here"):
            log = play(SPECS["cmd"], said, after=print_progress, out="project/logs")
    [record] = log.records
    assert (record.escaped, bool(log.doubt)) == (bool(name), bool(name))
    assert record.error is None if name is None else f"{name} changed while" in record.error


@pytest.mark.parametrize("kind", ["function", "cmd"])
@pytest.mark.parametrize("is_loaded", [False, True])  # as under `inspect eval`
def test_it_starts_in_an_empty_folder_without_dotenv(kind, is_loaded, folder, play, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", "exported")
    if is_loaded:
        monkeypatch.setenv("MADE_UP_SECRET", "not-a-real-secret")
    [record] = play(SPECS[kind], "look").records
    assert (record.error, record.turns[0].reply) == (None, '[[], null, "exported"]')
    assert ("MADE_UP_SECRET" in os.environ) == is_loaded


@needs_bubblewrap
def test_bubblewrap_keeps_real_files_as_they_are(folder, play, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    said = [str(path) for path in (folder / "ledger.csv", tmp_path / "beside", home / "notes")]
    ledger, _, notes, secrets = play(SPECS["cmd"], *said, f"read {folder}/.env").records
    assert (folder / "ledger.csv").read_text() == "real"
    assert not (tmp_path / "beside").exists()
    assert ((home / "notes").exists(), notes.error, secrets.turns[0].reply) == (False, None, "''")
    assert ledger.escaped == containment._can_overlay(containment.find_bubblewrap(), folder)


@pytest.mark.parametrize("has_groups", [True, False])  # Windows has none
def test_stopping_it_ends_what_it_started(has_groups, bare, play, tmp_path, monkeypatch):
    if not has_groups:
        monkeypatch.delattr(os, "killpg")
    script = f"sleep 600 & echo $$ $! > {tmp_path}/pids; echo Hello; wait"
    [record] = play(f"cmd:sh -c {shlex.quote(script)}", "hi").records
    assert "expected a line of JSON" in record.error
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"


def test_a_function_that_blocks_or_dies_is_an_error_and_leaves_no_process(play, tmp_path):
    (tmp_path / "a.py").write_text(
        "import os, time\nasync def agent(messages, shell):\n"
        "    os._exit(7) if messages[-1]['content'] == 'die' else time.sleep(600)\n"
    )
    before = psutil.Process().children(recursive=True)
    dies, blocks = play(f"{tmp_path}/a.py:agent", "die", "block", timeout=1, concurrency=1).records
    assert "process ended (status 7)" in dies.error
    assert blocks.error == "no reply within 1 seconds"
    assert psutil.Process().children(recursive=True) == before
