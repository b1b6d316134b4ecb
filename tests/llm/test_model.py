import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postprint.core.errors import InputError
from postprint.llm import BudgetSpentError, Completion, ScriptedModel, connect
from postprint.llm.extraction import extract_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab {}[]"\\\n', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
)


@given(
    st.dictionaries(st.just("answer"), VALUES, min_size=1),
    st.sampled_from(["%s", "Sure [1]: %s Done {x}.", "```json\n%s\n```"]),
)
def test_json_is_found_in_whatever_surrounds_it(value, wrapping):
    assert extract_json(wrapping % json.dumps(value)) == value


@pytest.mark.parametrize(
    "wrapping",
    [
        "```python\nprint([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12])\n```\nSo:\n```json\n%s\n```",
        "%s\nRun it with:\n```\nmake\n```",
        '```json\n{"draft": 1}\n```\nBetter:\r\n```JSON\r\n%s```\r\n',
        "```json\n%s\n``` That is all.",
    ],
)
@pytest.mark.parametrize("value", [{"a": 0.5}, {"code": "```py\nx\n```"}])
def test_other_code_blocks_do_not_hide_the_json(value, wrapping):
    assert extract_json(wrapping % json.dumps(value)) == value


@pytest.mark.parametrize(
    "text",
    [
        "no",
        '{"a": [1, 2], "b": ',
        '{"a": oops, "b": [1]}',
        '{"a": NaN}',
        '{"a": 1e999}',
        "[" * 100_000,
        "{x" * 9999,
    ],
    ids=lambda text: text[:20],
)
def test_a_piece_of_broken_json_does_not_pass_for_the_whole(text):
    with pytest.raises(ValueError, match="JSON"):
        extract_json(text)


def test_a_bad_json_reply_is_repaired_once_and_then_given_up():
    cut_off = Completion('{"n": 4}', "length")
    first = ['{"n": 1}', '{"m": 2}', "sorry", cut_off]
    model = ScriptedModel([*first, '{"n": 2}', "still no", '{"n": 44}'])
    assert model.complete_json(list("abcd"), validate=lambda value: value["n"]) == [1, 2, None, 44]
    question, answer, correction = (message["content"] for message in model.conversations[4])
    assert (question, answer) == ("b", '{"m": 2}')
    assert "'n' is missing" in correction


def test_the_budget_holds_for_any_model():
    model = ScriptedModel(lambda messages: "ok", max_calls=2)
    with pytest.raises(BudgetSpentError):
        model.complete(list("abc"))
    assert model.calls == len(model.conversations) == 2


@pytest.mark.parametrize(
    ("conversations", "options", "message"),
    [
        ("one text", {}, "list of conversations"),
        ([{"role": "user", "content": "not nested"}], {}, "conversation 1"),
        (["fine", []], {}, "conversation 2"),
        ([[{"role": "robot", "content": "x"}]], {}, "conversation 1"),
        (["q"], {"temperature": float("nan")}, "temperature"),
        (["q"], {"top_p": 0}, "top_p"),
        (["q"], {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(conversations, options, message):
    model = ScriptedModel([])
    with pytest.raises(InputError, match=message):
        model.complete(conversations, **options)
    assert model.calls == 0


@pytest.mark.parametrize("spec", ["", "gpt2", "openai/", "ollama/qwen3", "openai/a\nb"])
def test_an_unknown_spec_shows_the_known_forms(spec):
    with pytest.raises(InputError, match="hf/NAME_OR_FOLDER"):
        connect(spec)


def test_a_list_gives_each_conversation_its_own_draw():
    class Echo(ScriptedModel):
        def _generate(self, requests):
            return ((index, Completion(str(each.sample))) for index, each in enumerate(requests))

    assert [reply.text for reply in Echo([]).complete(["a", "a"], sample=[7, 3])] == ["7", "3"]
    assert [reply.text for reply in Echo([]).complete(["a", "a"], sample=7)] == ["7", "8"]
    with pytest.raises(InputError, match="expected 2 numbers, found 1"):
        Echo([]).complete(["a", "b"], sample=[1])
