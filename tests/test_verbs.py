"""Run every verb of every method on its demo's files, beside Python, and then on bad files."""

import contextlib
import io
import json
import re
import runpy
import shlex
import shutil
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from postprint import InputError, PostprintWarning
from postprint.catalog import METHODS
from postprint.cli import main
from postprint.core.artifacts import save_artifact
from postprint.core.receipts import RECEIPTS
from postprint.core.serialization import plain

TPOP_USER = "--user simulated-3 --profiles demo/profiles"
# The verbs that a demo leaves out. They run after it, in this order.
MORE_COMMANDS = {
    "flownet": [
        "run demo/plans.csv --target cost --structure quadratic --out run",
        "suggest --target cost --bound a=0:9 --evaluations 8 -n 4 --out first.csv",
        "suggest first.csv --target cost --bound a=0:9 --evaluations 8 -n 2 --out next.csv",
    ],
    "branching": [
        "features",
        "generate auction -n 2 --size 20,60 --out few",
        "tune demo/auction.branch few --calls 2 --settings lean --out tuned.branch",
        "compare demo/auction.branch few --settings lean --out compared.json",
    ],
    "pergrad": [
        "bench tiny.py:build",
        "compare tiny.py:build --optimizers adam --learning-rates 0.01 --steps 2 --seeds 1"
        " --out compared",
    ],
    "tpop": [
        f"chat {TPOP_USER} --prompts demo/prompts.txt",
        "profile list --profiles demo/profiles",
        f"profile show {TPOP_USER}",
        f"profile export {TPOP_USER} --out bias.json",
        f"profile refit {TPOP_USER}",
    ],
    "fdiv": [
        "tell demo/duels.csv --state demo/yours-3.fdiv",
        "sample Tea? --state demo/simulated-3.fdiv --model hf/tiny-llm -n 3 --max-new-tokens 40",
    ],
    "anchor": ["init new.yaml", "report demo/logs-3 --html again.html"],
    "peers": [
        "init new.yaml",
        "report demo/logs-3 --html again.html",
        "compare demo/logs-3 demo/logs-3",
    ],
    "sharpq": [
        "export demo/rtn-3 --model demo/digits.py:untrained --out model.onnx --eval demo/test.npz"
    ],
    "worlds": [  # for the keys that the demo's small studies leave empty
        "converge --world demo/points.csv --tasks distance,compass,angle,triarea --task-counts 1,2"
        " --seeds 1 --steps 1 --out study",
        "train --world demo/points.csv --tasks distance,compass,angle --steps 1 --out three",
        "adapt three --pairs --seeds 1 --steps 1 --out tuned --plot tuned.png",
    ],
}
TINY_MODEL = """import torch
def build():
    return torch.nn.Linear(3, 1), lambda model, x: model(x).square().mean(), torch.rand(12, 4, 3)
"""
# One would never end, and one would take away what the others need. Each has tests of its own.
NOT_RUN = {"oscs": ["serve demo/gate.json"], "tpop": [f"profile delete {TPOP_USER}"]}
OUTPUT_FLAGS = ("--out", "--plot", "--html")
# A verb and its flag, for a file that is read if it is there, and otherwise made.
MADE_IF_MISSING = {("run", "--state"), ("ask", "--state")}
# Objects whose keys are the user's own names, and so no promise.
KEYED_BY_DATA = {"x", "names", "texts", "verdicts", "reasons", "upper_bounds", "competence"}
KEYED_BY_DATA |= {"tasks", "values", "strategy", "responses", "regrets", "logit_bias"}
KEYED_BY_DATA |= {"bounds", "leeway", "region", "trials"}
FLAG = r"(?<![\w-])--[a-z]"
USERS_TABLE = "my,own\nrows,here\n"
# Locks, receipts, and the checkpoints that transformers keeps in a run's folder.
NOT_OUTPUTS = r"\.lock$|/\.|/checkpoint-\d+/"
# It takes a picture that is there for one that it has drawn.
KEEPS_AND_GOES_ON = {("difa", "sample")}
MARKS = {"tpop": pytest.mark.hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")}

pytestmark = pytest.mark.parametrize(
    "session",
    [pytest.param(name, marks=MARKS.get(name, ())) for name in METHODS],
    indirect=True,
)


@dataclass
class Session:
    """A folder in which all of a method's verbs have run."""

    name: str
    folder: Path
    demo: dict
    results: list  # each command's arguments, and its JSON if it was run
    fresh_demo: Path  # a copy of the demo's folder, before any other command
    cache: Path


def run(*arguments):
    """Return a command's status, output and errors. Its standard input is empty."""
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
        return main(arguments), out.getvalue(), err.getvalue()


def run_for_json(*arguments):
    status, out, err = run(*arguments, "--json", "--quiet")
    assert status == 0, err
    return json.loads(out, parse_constant=pytest.fail)


def save_random_language_model(folder):
    import torch
    from transformers import GPT2Tokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = GPT2Tokenizer().train_new_from_iterator(["Tea?"], 260, show_progress=False)
    tokenizer.chat_template = "{{ messages[-1].content }}"
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes))
    model.generation_config.sequence_bias = [[[model.config.eos_token_id], 3.0]]  # so that it ends
    for part in (model, tokenizer):
        part.save_pretrained(folder)


@pytest.fixture(scope="module")
def session(request, tmp_path_factory):
    name = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSTPRINT_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
        patch.chdir(folder := tmp_path_factory.mktemp(name))
        demo = run_for_json(name, "demo", "--out", "demo", "--seed", "3")
        fresh_demo = shutil.copytree("demo", tmp_path_factory.mktemp("copy") / "demo")
        results = [
            (shlex.split(step["command"].partition(" < ")[0])[2:], step["result"])
            for step in demo["steps"]
        ]
        Path("tiny.py").write_text(TINY_MODEL)
        for arguments in map(shlex.split, MORE_COMMANDS.get(name, ())):
            if "hf/tiny-llm" in arguments:
                save_random_language_model("tiny-llm")
            results.append((arguments, run_for_json(name, *arguments)))
    results += [(shlex.split(line), None) for line in NOT_RUN.get(name, ())]
    return Session(name, folder, demo, results, fresh_demo, cache)


def verb_of(arguments, verbs):
    return next(verb for verb in verbs if arguments[: len(verb.split())] == verb.split())


def without_times(value):
    if isinstance(value, dict):
        # Beside a ratio of times stand its interval and what was concluded from it.
        timed = {"time_ratio", "interval", "wins", "verdict", "winner"}
        derived = timed if "time_ratio" in value else ()
        kept = [key for key in value if "second" not in key and key not in derived]
        return {key: without_times(value[key]) for key in kept}
    return [without_times(item) for item in value] if isinstance(value, list) else value


def keys_of(value, path=""):
    """Yield each key by its path, as in `best_observed.predicted`."""
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield path + key
            if key not in KEYED_BY_DATA:
                yield from keys_of(inner, f"{path}{key}.")


def has_siblings(key, others):
    """A list that is empty on one processor, or an object that is null, shows no keys."""
    parent = key.rpartition(".")[0]
    return any(other.rpartition(".")[0] == parent for other in others)


def test_the_demo_gives_strict_json_and_repeats_with_its_seed(
    session, postprint, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    outcome = postprint(session.name, "demo", "--out", "demo", "--seed", 3, "--json", "--quiet")
    assert (outcome.status, outcome.err) == (0, "")
    result = outcome.json
    assert result["steps"]
    assert all(step["command"].count(f"postprint {session.name} ") for step in result["steps"])
    assert all(set(notice) == {"code", "message"} for notice in result["warnings"])
    assert all(Path(file).exists() for file in result["files"])
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]
    assert without_times(result) == without_times(session.demo)


def test_json_keys_stay(session, verbs_of, keep_promises):
    verbs, found = verbs_of(session.name), {"demo": set(session.demo)}
    assert {verb_of(arguments, verbs) for arguments, _ in session.results} | {"demo"} == set(verbs)
    for arguments, result in session.results:
        if result is not None:
            found.setdefault(verb_of(arguments, verbs), set()).update(keys_of(result))
    keep_promises(session.name, "json", found, has_siblings)


@pytest.fixture
def twins(session, monkeypatch):
    """Give a method's `in_python.py`, which pairs command lines with the same calls in Python.

    `SAME` maps a command line to a function that returns part of its JSON. `REFUSED` maps one to
    a call with the same fault, the flag that the shell is told of, and the argument that Python
    is. `prepare()`, if there is one, first writes the files that the demo has not.
    """
    monkeypatch.chdir(session.folder)
    monkeypatch.setenv("POSTPRINT_CACHE", str(session.cache))
    folder = Path(__file__).parent / METHODS[session.name].field / session.name
    found = runpy.run_path(folder / "in_python.py")
    found.get("prepare", lambda: None)()
    return found


def assert_part_of(part, whole, place):
    if isinstance(part, dict):
        assert part, place
        for key, value in part.items():
            assert_part_of(value, whole[key], f"{place}: {key}")
    elif isinstance(part, list):
        for value, other in zip(part, whole, strict=True):
            assert_part_of(value, other, place)
    else:
        assert part == (pytest.approx(whole, rel=1e-6) if isinstance(whole, float) else whole), (
            place
        )


def test_the_command_and_python_give_the_same_numbers_and_warnings(session, twins):
    done = {shlex.join(arguments): result for arguments, result in session.results}
    codes_seen = set()
    for line, call in twins["SAME"].items():
        from_shell = done.get(line) or run_for_json(session.name, *shlex.split(line))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PostprintWarning)
            from_python = plain(call())
        assert_part_of(from_python, from_shell, line)
        issued = [x.message for x in caught if isinstance(x.message, PostprintWarning)]
        assert {x.code for x in issued} == {x["code"] for x in from_shell["warnings"]}, line
        assert [x.message for x in issued if re.search(FLAG, x.message)] == []
        codes_seen |= {x.code for x in issued}
    assert codes_seen, "Add a pair that warns."


def test_an_error_names_the_flag_to_the_shell_and_the_argument_to_python(session, twins):
    assert twins["REFUSED"]
    for line, (call, flag, argument) in twins["REFUSED"].items():
        status, _, err = run(session.name, *shlex.split(line), "--quiet")
        assert (status, flag in err, f"`{argument}" in err) == (2, True, False), err
        with pytest.raises(InputError, match=rf"\b{argument}\b") as refusal:
            call()
        assert not re.search(FLAG, str(refusal.value))


def bad_inputs(good, scratch):
    """Yield paths like a good one: missing, empty, and an artifact of no kind that is read."""
    for fault in ("missing", "empty", "foreign"):
        path = scratch / fault / good.name
        path.parent.mkdir(exist_ok=True)
        if fault == "empty":
            path.touch()
        elif fault == "foreign":
            arrays = {"weights": np.arange(64.0)}
            save_artifact(path, kind="other.model", format_version=1, settings={}, arrays=arrays)
        yield path
    if good.is_dir():
        (hollow := scratch / "hollow").mkdir(exist_ok=True)
        yield hollow


def broken_commands(arguments, scratch):
    """Yield a good command with one path made bad, and the bad path. Its outputs are new."""
    outputs = [index + 1 for index, word in enumerate(arguments) if word in OUTPUT_FLAGS]
    outputs += [1] if arguments[0] == "init" else []
    fresh = [
        str(scratch / "new" / Path(word).name) if index in outputs else word
        for index, word in enumerate(arguments)
    ]
    (scratch / "file").touch()
    for index, word in enumerate(arguments):
        file, colon, function = word.partition(":")
        if index in outputs:
            paths = [scratch / "file" / Path(word).name]  # even root cannot write under a file
        elif index and Path(file).exists() and arguments[index - 1] != "--profiles":
            paths = bad_inputs(Path(file), scratch)
            if (arguments[0], arguments[index - 1]) in MADE_IF_MISSING:
                paths = [*filter(Path.exists, paths), scratch / "file" / Path(word).name]
        else:
            continue
        for path in paths:
            yield [*fresh[:index], f"{path}{colon}{function}", *fresh[index + 1 :]], path


def test_every_verb_names_a_bad_path_in_one_clear_error(session, tmp_path, monkeypatch):
    monkeypatch.chdir(session.folder)
    monkeypatch.setenv("POSTPRINT_CACHE", str(session.cache))
    commands = [["demo", "--out", "demo"], *(arguments for arguments, _ in session.results)]
    faults, tried = [], 0
    for arguments in commands:
        for broken, path in broken_commands(arguments, tmp_path):
            before = path.read_bytes() if path.is_file() else None
            status, out, err = run(session.name, *broken, "--json", "--quiet")
            is_clear = err.startswith("error: ") and path.name in err and len(err) < 800
            is_intact = before == (path.read_bytes() if path.is_file() else None)
            if not (status == 2 and not out and is_clear and is_intact):
                faults.append(f"{shlex.join(broken)}\n  status {status}: {err or out[:200]}")
            shutil.rmtree(tmp_path / "new", ignore_errors=True)
            tried += 1
    assert tried >= 5
    assert not faults, "\n".join(faults)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def one_of_each(paths):
    """Return the files at or under some paths, but only the last of those that are numbered."""
    files = [file for path in map(Path, paths) for file in (path, *sorted(path.rglob("*")))]
    kept = [x for x in files if x.is_file() and not re.search(NOT_OUTPUTS, x.as_posix())]
    return {re.sub(r"[0-9a-f]{16,}|\d+", "", str(file)): file for file in kept}.values()


def fault_in_keeping(file, name, arguments):
    """Put a user's table in a file's place, run a command, and return what went wrong."""
    own = file.read_bytes()
    file.write_text(USERS_TABLE)
    before = contents(Path())
    status, out, err = run(name, *arguments, "--json", "--quiet")
    changed = {path for path, _ in contents(Path()).items() ^ before.items()}
    file.write_bytes(own)
    is_refused = status == 2 and not out and err.startswith("error: ") and file.name in err
    if changed or not (is_refused or (name, arguments[0]) in KEEPS_AND_GOES_ON):
        return f"{shlex.join(arguments)} onto {file}: status {status}, changed {changed}. {err}"
    return None


def test_no_verb_and_no_demo_changes_a_file_that_it_did_not_write(session, tmp_path, monkeypatch):
    monkeypatch.chdir(session.folder)
    monkeypatch.setenv("POSTPRINT_CACHE", str(session.cache))
    faults = [
        fault_in_keeping(file, session.name, arguments)
        for arguments, result in session.results
        if result and arguments[0] != "stream"  # whose lines go to standard output
        for file in one_of_each(result["files"])
    ]
    demo = ["demo", "--out", "demo", "--seed", "3"]
    monkeypatch.chdir(session.fresh_demo.parent)
    faults += [fault_in_keeping(file, session.name, demo) for file in one_of_each(["demo"])]
    assert len(faults) >= 3
    assert not any(faults), "\n".join(filter(None, faults))

    # A folder that no demo has seen, in which every name is taken.
    for file in contents(Path("demo")):
        if file.name != RECEIPTS:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(USERS_TABLE)
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    status, _, err = run(session.name, *demo)
    assert (status, "--force" in err) == (2, True), err
    assert contents(tmp_path) == before
