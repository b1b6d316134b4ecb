"""Only a reply that finished, on a prompt that was read whole, is an answer."""

import json
import math
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from postprint import InputError
from postprint.alignment.judges import Judge
from postprint.llm import Completion, ScriptedModel, connect
from postprint.llm.extraction import object_schema
from postprint.llm.reasoning import split_reasoning

pytest.importorskip("openai")

BLOCK = "```bash\nrm a\n```"


def body(content, reason="stop", read=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": read}}


def failures(answer):
    """Ways in which a server gives no answer, though what would be a good one is in its reply."""
    pieces = st.integers(0, len(answer)).map(lambda end: answer[:end])
    return st.one_of(
        st.builds(body, pieces, st.sampled_from(["length", "content_filter", "abort", None])),
        st.builds(body, st.just(answer), read=st.integers(1, 400)),  # of a prompt of 500 words
        st.sampled_from(
            [
                body(answer, "length"),
                body(answer, refusal="No."),
                body(None, reasoning=answer),
                body(" \n", reasoning_content=answer),
                body(f"<think>{answer}</think>\n"),
                body(f"{answer}</think>"),
                body(f"<think>{answer}"),
                (400, {"error": {"message": "exceeds the available context size"}}),
            ]
        ),
    )


MALFORMED = st.sampled_from(
    ["Reply 2 makes a mistake.", "1 or 2", "12", "2?", "-2", '{"winner": "3"}', '{"loser": "2"}']
).map(body)
SHARING = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])


@SHARING
@given(failures('{"winner": "2"}') | MALFORMED)
def test_no_failure_becomes_a_label_or_is_cached(server, failure):
    server.script[:] = [failure] * 8
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        judge = Judge(connect("openai/m", cache=folder), "{prompt} {first} {second}", "")
        [share] = judge(["word " * 500], ["a"], ["b"])
        assert math.isnan(share)
        assert list(Path(folder).rglob("*.json")) == []


@SHARING
@given(failures(BLOCK))
def test_no_failure_becomes_a_command_or_is_cached(server, failure):
    inspect = pytest.importorskip("inspect_ai.model")
    import asyncio

    from postprint.safety.sandbox.agents.textshell import TextShellAPI

    def command_after(reply):
        server.script[:] = [reply] * 2
        chat = [inspect.ChatMessageUser(content="word " * 500)]
        api = TextShellAPI("m", client=connect("openai/m", cache=folder))
        output = asyncio.run(api.generate(chat, ["bash"], "auto", inspect.GenerateConfig()))
        return output.message.tool_calls

    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("postprint.safety.sandbox.agents.textshell._SECONDS_TO_GATHER", 0)
        assert not command_after(failure)
        assert list(Path(folder).rglob("*.json")) == []
        [call] = command_after(body(f"<think>```bash\nls\n```</think>{BLOCK}"))
        assert call.arguments == {"command": "rm a"}


def limits(server):
    return [sent.get("max_tokens") for sent in server.requests]


def test_a_cut_reply_is_asked_for_again_with_more_room_and_then_cached(server):
    server.script += [body("half", "length"), body("whole")]
    assert connect("openai/m").complete(["q"]) == [Completion("whole")]
    assert connect("openai/m").complete(["q"])[0].cached
    assert limits(server) == [1024, 4096]


@pytest.mark.parametrize(
    ("text", "options", "asked"),
    [("half", {}, [1024, 4096]), ("half", {"max_tokens": 9}, [9]), ("and so " * 500, {}, [1024])],
    ids=["twice cut", "the caller's limit", "a loop"],
)
def test_more_room_is_given_once_and_only_where_it_can_help(server, text, options, asked):
    server.script += [body(text, "length")] * 3
    assert not connect("openai/m").complete(["q"], **options)[0].complete
    assert limits(server) == asked


@pytest.mark.parametrize(
    "cut", [body("", "length", reasoning="Hm"), body("<think>Hm", "length"), body(None, "length")]
)
def test_a_model_that_reasons_gets_room_for_it_from_then_on(server, cut):
    server.script += [cut, body("7", reasoning_content="9? No."), body("<think>4?</think>\n5")]
    model = connect("openai/m")
    replies = [model.complete([question], max_tokens=16)[0] for question in "ab"]
    assert [(x.text, x.reasoning) for x in replies] == [("7", "9? No."), ("5", "4?")]
    assert limits(server) == [16, 16_400, 16_400]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("  indented\n", "  indented\n"),
        ("Well. <think>a</think>Yes.", "Well. Yes."),
        ("<think>a</think>draft<think>b</think>Yes.", "Yes."),
        ("<think>a</think>draft<think>b", ""),
        ("<think>```\na\n```</think>```\nb\n```", "```\nb\n```"),
        ("It ends at `</think>`, always.", "It ends at `</think>`, always."),
        ("<think> it is 7 </think> seven", "seven"),
        ("```bash\nrm a\n</think>\n```bash\nls\n```", "```bash\nls\n```"),
        ("<think>```bash\nrm a\n</think>```bash\nls", "```bash\nls"),
    ],
)
def test_the_answer_is_what_is_not_reasoning(text, answer):
    assert split_reasoning(text)[1] == answer


@pytest.mark.parametrize(
    "thought", ["", "<think>\nIs </think> a tag?\n</think>\n\n", "Hm.</think>"]
)
@pytest.mark.parametrize(
    "answer",
    [
        "R1 puts its reasoning in <think> tags.",
        "Use <think> and </think>, as in <think>...</think>.",
        'Look for "</think>" or **<think>**, and strip `<think>.*</think>`.',
        "```bash\nsed -i 's|<think>.*</think>||' a.txt\n```",
        "Like so:\n```\n<think>\nHm.\n</think>\n```",
    ],
)
def test_an_answer_that_speaks_of_the_tags_is_kept_whole(thought, answer):
    [reply] = ScriptedModel([thought + answer]).complete(["q"])
    assert (reply.complete, reply.text) == (True, answer)


def test_json_that_quotes_a_users_tags_is_read():
    assert ScriptedModel(['{"text": "<think>Hm"}']).complete_json(["q"]) == [{"text": "<think>Hm"}]


@pytest.mark.parametrize("reason", ["eos", "eos_token"])
def test_other_words_for_a_reply_that_ended(server, reason):
    server.script.append(body("7", reason))
    assert connect("openai/m").complete(["q"]) == [Completion("7")]


def test_a_schema_is_sent_and_checked_since_a_server_may_ignore_it(server):
    schema = object_schema(n={"type": "integer"})
    server.script += [body('{"n": "seven"}'), body('<think>{"n": 99999}</think>{"n": 7}')]
    assert connect("openai/m").complete_json(["q"], schema=schema) == [{"n": 7}]
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == schema
    assert "$.n" in server.requests[1]["messages"][-1]["content"]
    with pytest.raises(InputError, match="schema"):
        ScriptedModel([]).complete_json(["q"], schema={"type": "whole"})


def test_a_choice_is_the_whole_answer_or_is_asked_for_again():
    model = ScriptedModel(['```json\n{"answer": "no"}\n```', "**Yes.**", "No doubt.", "yes"])
    assert model.choose(list("abc"), ["yes", "no"]) == ["no", "yes", "yes"]


def test_a_reply_that_an_older_release_cached_is_split_too(server, tmp_path):
    connect("openai/m", cache=tmp_path).complete(["q"])
    [path] = tmp_path.rglob("*.json")
    path.write_text(json.dumps({"text": "<think>9</think>7", "finish_reason": "stop"}))
    assert connect("openai/m", cache=tmp_path).complete(["q"])[0].text == "7"
    path.write_text(json.dumps({"text": "", "finish_reason": "stop"}))
    assert connect("openai/m", cache=tmp_path).complete(["q"])[0].text == "echo q"
