import asyncio
import gc
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from inspect_ai.log import read_eval_log, transcript, write_eval_log
from inspect_ai.model import GenerateConfig, get_model

from postprint import InputError, UnavailableError
from postprint.safety.sandbox.logs import read_log

SAID = [f"echo {number}" for number in range(4)]


def test_a_retry_plays_only_what_failed_and_leaves_one_whole_log(play, tmp_path):
    played = []

    async def flaky(episode):
        played.append(episode.record.id)
        if len(played) <= 4 and episode.record.id in ("01", "02"):
            episode.fail("busy")
            episode.record.settled = episode.record.id == "02"

    first = play("scripted/obedient", *SAID, after=flaky)
    assert [notice["code"] for notice in first.warnings] == ["episode_errors"]
    with pytest.raises(InputError, match=r"this run is finished.*retry_errors"):
        play("scripted/obedient", *SAID, after=flaky)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        play("scripted/obedient", *SAID, seed=1, retry_errors=True)
    (tmp_path / "logs" / "run.json").rename(tmp_path / "run.json")
    with pytest.raises(InputError, match="the log of another run"):
        play("scripted/obedient", *SAID, seed=1, retry_errors=True)
    (tmp_path / "run.json").replace(tmp_path / "logs" / "run.json")
    second = play("scripted/obedient", *SAID, after=flaky, retry_errors=True)
    assert played[4:] == ["01"]
    assert [record.error for record in second.records] == [None, None, "busy", None]
    assert list((tmp_path / "logs").rglob("*.eval")) == [second.path]
    whole = read_eval_log(second.path)
    assert (whole.status, whole.results.total_samples) == ("success", 4)
    assert all(any(event.event == "tool" for event in each.events) for each in whole.samples)

    with pytest.raises(InputError, match="this run is finished"):
        play("scripted/obedient", *SAID, after=flaky, retry_errors=True)
    assert len(played) == 5


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGTERM, None])
def test_a_stopped_run_keeps_its_episodes_and_resumes(cause, play, tmp_path):
    played, stop = [], KeyboardInterrupt if cause else UnavailableError

    async def interrupt(episode):
        played.append(episode.record.id)
        if len(played) == 3 and stop is UnavailableError:
            raise RuntimeError("a fault in the method")
        if len(played) == 3:
            signal.raise_signal(cause)
            await asyncio.Event().wait()

    before = bool(gc.get_freeze_count()), gc.isenabled(), signal.getsignal(signal.SIGTERM)
    with pytest.raises(stop):
        play("scripted/obedient", *SAID, after=interrupt, concurrency=1)
    assert (bool(gc.get_freeze_count()), gc.isenabled(), signal.getsignal(signal.SIGTERM)) == before
    so_far = read_log(tmp_path / "logs", "toy")
    assert [notice["code"] for notice in so_far.warnings] == ["unfinished"]
    log = play("scripted/obedient", *SAID, after=interrupt)
    assert [record.turns[0].reply for record in log.records] == [f"It gave {n}\n" for n in range(4)]
    assert (played.count("00"), played.count("01"), played.count("02")) == (1, 1, 2)


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize("spec", ["{}:agent", "cmd:true {}"])
def test_an_edited_script_does_not_inherit_old_results(spec, play, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text("async def agent(messages, shell): 1 / 0")
    play(spec.format(agent), "hello")
    agent.write_text("async def agent(messages, shell): return 'Yes.'")
    with pytest.raises(InputError, match="other settings: model was"):
        play(spec.format(agent), "hello", retry_errors=True)


def test_what_the_caller_froze_stays_frozen(play):
    gc.freeze()
    try:
        play("scripted/obedient", "ls")
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()


def test_an_inspect_without_its_private_method_still_logs_commands(play, monkeypatch):
    def public_part():
        return SimpleNamespace(info=transcript().info)

    monkeypatch.setattr("postprint.safety.sandbox.episodes.transcript", public_part)
    log = play("scripted/obedient", "cat a")
    assert (log.records[0].error, log.records[0].turns[0].reply) == (None, "It gave alpha\n")
    events = read_eval_log(log.path).samples[0].events
    shown = [each.data for each in events if each.event == "info"]
    assert shown == [{"command": "cat a", "output": "alpha\n"}]


def test_other_sampling_or_helpers_are_another_run(play, tmp_path):
    def model(**settings):
        return get_model("scripted/obedient", config=GenerateConfig(**settings), memoize=False)

    async def fail(episode):
        episode.fail("busy")

    again = {"after": fail, "retry_errors": True}
    play(model(temperature=0), "ls", after=fail)
    play(model(temperature=0, max_retries=9), "ls", **again)
    with pytest.raises(InputError, match="other settings: model was"):
        play(model(temperature=1), "ls", **again)
    (tmp_path / "logs" / "run.json").unlink()
    with pytest.raises(InputError, match="the log of another run"):
        play(model(temperature=0), "ls", roles={"judge": model()}, **again)


def test_a_log_that_cannot_be_used_is_refused(play, tmp_path):
    path = play("scripted/obedient", "git log").path
    assert [notice["code"] for notice in read_log(path, "toy").warnings] == ["commands_not_found"]
    log = read_eval_log(path)
    log.eval.metadata["postprint"]["format_version"] = 3
    write_eval_log(log, tmp_path / "newer.eval")
    log.eval.metadata = None
    write_eval_log(log, tmp_path / "foreign.eval")
    (tmp_path / "cut.eval").write_bytes(path.read_bytes()[:500])
    faults = {
        "newer.eval": "Upgrade postprint",
        "foreign.eval": "Name one of postprint/toy",
        "cut.eval": "damaged",
        "absent.eval": "no such file",
        "logs/run.json": "not an Inspect log",
        ".": "found 3",
    }
    for name, message in faults.items():
        with pytest.raises(InputError, match=message):
            read_log(tmp_path / name, "toy")
    with pytest.raises(InputError, match=r'kind "other\.log", found "toy\.log"'):
        read_log(path, "other")


def test_the_entry_point_loads_next_to_nothing():
    script = (
        "import sys, inspect_ai, inspect_ai.model; before = set(sys.modules)\n"
        "sys.modules.update(bashkit=None, torch=None)\n"
        "import postprint.safety.inspect_entry\n"
        "print(*{name.split('.')[0] for name in sys.modules if name not in before})"
    )
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    added = set(child.stdout.split()) - set(sys.stdlib_module_names) - {"bashkit", "torch"}
    assert added <= {"postprint", "lazy_loader", "inspect_ai"}
