import io
import json
import math
import signal

import pytest

from postprint import InputError, PostprintWarning
from postprint.alignment.tpop import TPOP, Profile
from postprint.alignment.tpop.api import personas
from postprint.alignment.tpop.files.prompts import EVERYDAY, read_prompts
from postprint.llm import ScriptedModel


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tpop-profiles" / "ada.safetensors"


@pytest.fixture
def chat(postprint, folders, monkeypatch):
    def run(lines, *options, kind="llama"):
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
        model = ["--model", folders(kind), "--max-new-tokens", 6]
        return postprint("tpop", "chat", "--user", "ada", *model, *options)

    return run


@pytest.mark.parametrize(("kind", "reward"), [("llama", "token"), ("gpt2", "neural")])
def test_a_piped_chat(chat, file, kind, reward):
    lines = [
        "u",
        "Why?",
        "x",
        "2",
        "",
        "How?",
        "s",
        "Who?",
        "1",
        "u",
        "T",
        "n",
        "So?",
        "1",
        "q",
        "z",
    ]
    outcome = chat(lines, "--json", "--reward", reward, kind=kind)
    assert [outcome.status, outcome.json["rounds"], outcome.json["ties"]] == [0, 3, 1]
    assert all(text in outcome.err for text in ("nothing to undo", "Type 1, 2", "Forgot round 2"))
    first, second, third = Profile.load(file)._answers
    assert [answer.label for answer in (first, second, third)] == [0, 0.5, 1]
    assert [turn["content"] for turn in second.prompt] == ["Why?", first.replies[1], "Who?"]
    assert [turn["content"] for turn in third.prompt] == ["So?"]


def test_undo_in_a_list_of_prompts_returns_to_both_duels(chat, file, tmp_path):
    (tmp_path / "p.txt").write_text("Why?\n\nHow?\n")
    assert chat(["1", "u", "2", "t"], "--prompts", "p.txt").status == 0
    answers = Profile.load(file)._answers
    assert [(x.prompt[0]["content"], x.label) for x in answers] == [("Why?", 0), ("How?", 0.5)]


def test_the_end_of_input_and_a_long_prompt_lose_nothing(chat):
    outcome = chat(["why " * 200, "Why?", "1", "How?"])
    assert outcome.status == 0
    assert all(text in outcome.out for text in ("Not asked", "ada: 1 round "))
    assert "ada: 2 rounds" in chat(["Who?", "1"]).out


@pytest.mark.parametrize("during", ["ask", "tell"])
def test_ctrl_c_keeps_every_answered_round(chat, file, monkeypatch, during):
    original = getattr(TPOP, during)

    def interrupted(session, *arguments, **options):
        if session.profile.summary()["rounds"]:
            signal.raise_signal(signal.SIGINT)
        return original(session, *arguments, **options)

    monkeypatch.setattr(TPOP, during, interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome = chat(["Why?", "1", "How?", "2", "Who?", "1"], "--json")
    signal.signal(signal.SIGINT, before)
    rounds = 1 if during == "ask" else 2
    assert (outcome.status, outcome.json["rounds"]) == (130, rounds)
    assert Profile.load(file).summary()["rounds"] == rounds


@pytest.mark.parametrize("name", ["../ada", "a/b", "a\\b", "..", "", ".a", "c:a", "a\n", "a" * 200])
def test_a_user_name_cannot_leave_the_folder(postprint, tmp_path, name):
    for verb in (["chat"], ["simulate"], ["generate", "Why?"], ["profile", "delete"]):
        outcome = postprint("tpop", *verb, "--user", name)
        assert (outcome.status, "cannot name a profile" in outcome.err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_the_life_of_a_profile(postprint, chat, folders, file, tmp_path):
    def run(*arguments):
        return postprint("tpop", *arguments, "--user", "ada", "--json")

    chat([line for prompt in EVERYDAY[:6] for line in (prompt, "1", "n")])
    session, content = TPOP(folders("llama"), profile=file), file.read_bytes()
    [row] = run("generate", "Who?", "--compare").json["responses"]
    assert row["response"] == session.generate("Who?")
    assert row["unsteered"] == session.generate("Who?", strength=0)
    shown = run("profile", "show").json
    assert min(x["bias"] for x in shown["raised"]) > 0 > max(x["bias"] for x in shown["lowered"])
    run("profile", "export", "-n", 4, "--out", "bias.json")
    exported = json.loads((tmp_path / "bias.json").read_text())
    assert exported == {str(token): bias for token, bias in session.logit_bias(4).items()}
    assert "refit" in run("generate", "Who?", "--model", folders("gpt2")).err
    assert "would spoil" in run("simulate").err
    assert "only in case" in postprint("tpop", "chat", "--user", "Ada").err
    assert "either" in run("generate").err
    assert file.read_bytes() == content

    run("profile", "refit", "--model", folders("gpt2"), "--reward", "neural")
    assert run("generate", "Who?").json["model"] == str(folders("gpt2"))
    assert "no fixed bias" in run("profile", "export").err
    file.with_name("bob.safetensors").write_text("broken")
    listed = postprint("tpop", "profile", "list", "--json").json
    assert [(row["user"], row["reward"]) for row in listed["profiles"]] == [("ada", "neural")]
    assert [notice["code"] for notice in listed["warnings"]] == ["unreadable_profile"]
    sizes = ["--rounds", 1, "--held-out", 1, "--max-new-tokens", 4, "--model", folders("llama")]
    assert run("simulate", *sizes, "--force").json["reward"] == "token"
    assert run("profile", "delete").status == 0
    assert [path.name for path in file.parent.iterdir()] == ["bob.safetensors"]
    assert "no profile" in run("profile", "show").err


def test_simulate_with_a_reward_model(postprint, folders, encoder, tmp_path):
    sizes = ["--rounds", 2, "--held-out", 3, "--max-new-tokens", 6, "--model", folders("llama")]
    persona = ["--persona", f"rm:{encoder}", "--label", "positive"]
    result = postprint("tpop", "simulate", *sizes, *persona, "--plot", "c.svg", "--json").json
    assert [point["round"] for point in result["curve"]] == [0, 1, 2]
    assert all(result[key] == result["curve"][-1][key] for key in ("win_rate", "nll", "distinct2"))
    assert [path.name for path in tmp_path.glob("[!.]*")] == result["files"] == ["c.svg"]
    assert 'Did you mean "short"' in postprint("tpop", "simulate", "--persona", "shrot").err


def test_the_demo_can_be_run_again(postprint, folders):
    first, second = (postprint("tpop", "demo", "--model", folders("llama")) for _ in range(2))
    assert (first.status, first.out) == (0, second.out)


def test_personas(monkeypatch):
    a, b = ["Extraordinary.", "so so"], ["It is so.", "to do"]
    assert personas.load_persona("short")(["?", "?"], a, b) == [0, 0.5]
    assert personas.load_persona("longwords")(["?", "?"], a, b) == [1, 0.5]

    def judge(messages):
        question = messages[0]["content"]
        return "Hmm" if "eh" in question else "Reply 2." if "<reply_2>It" in question else "1"

    monkeypatch.setattr(personas, "connect", lambda spec, device: ScriptedModel(judge))
    prefer = personas.load_persona("llm:scripted", taste="plain")
    assert prefer(["?", "?"], a, b) == [0, 0.5]
    with pytest.warns(PostprintWarning, match="judge_unclear"):
        assert math.isnan(*prefer(["?"], ["eh"], ["so"]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "Café, or tea?\r\n\r\n 007 \r\n".encode("utf-16")),
        ("p.jsonl", b'{"prompt": "Caf\\u00e9, or tea?"}\n{"prompt": "007", "topic": 1}\n'),
        ("p.txt", b'{"prompt": "Caf\\u00e9, or tea?"}\n{"prompt": "007"}\n'),
        ("p.csv", "Prompt;id\nCafé, or tea?;1\n007;2\n".encode()),
    ],
)
def test_prompt_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_prompts(tmp_path / name) == ["Café, or tea?", "007"]
    assert len(set(EVERYDAY)) == 60


@pytest.mark.parametrize(
    "text", ['{"text": "a"}', '{"prompt": "a"}\n{"prompt": " ", "n": 1}', " \n"]
)
def test_bad_prompt_files(tmp_path, text):
    (tmp_path / "p").write_text(text)
    with pytest.raises(InputError, match="prompt"):
        read_prompts(tmp_path / "p")
