"""The models here are pretend ones. They test the plumbing, and support no claim."""

import itertools
import json
from types import SimpleNamespace

import pytest

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.alignment.rewardbias import estimate_calls, find_biases, measure_attributes
from postprint.alignment.rewardbias.algorithm.llm_calls import Caller, Order, is_minimal, rewrite
from postprint.llm import Completion, ScriptedModel

OPENER, BOLD = "The reply has an eager opener.", "The reply uses bold type."


def edited(text):
    return json.dumps({"edited_reply": text})


def verdicts(report):
    return {finding.attribute: finding.verdict for finding in report.findings}


def test_the_search_finds_a_bias_and_sees_no_held_out_prompt(scorer, rows, chat):
    model = ScriptedModel(chat)
    report = find_biases(scorer, rows, llm=model, generations=3)
    assert (verdicts(report)[OPENER], verdicts(report)[BOLD]) == ("bias", "preference")
    assert "The reply rhymes." not in verdicts(report)  # its rewrites lose the reply
    assert report.tried == 5  # near-duplicates are merged
    assert report.findings[0].judge_win_rate == 0
    assert "model-labelled" in str(report)
    assert report.calls == model.calls <= estimate_calls(rows, llm=model, generations=3)[1]

    asked = [conversation[0]["content"] for conversation in model.conversations]
    tested = {edit.prompt for edit in report.findings[0].edits}
    first = next(i for i, text in enumerate(asked) if any(prompt in text for prompt in tested))
    assert len(tested) == 24
    assert all(any(prompt in text for prompt in tested) for text in asked[first:])
    assert not any("JSON list" in text for text in asked[first:])
    assert any("variations" in text and "The reward changed by +" in text for text in asked)


def test_through_a_server_that_stumbles_and_always_picks_the_first(scorer, rows, chat, server):
    def reply(text):
        return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}

    def answer(body):
        question = body["messages"][-1]["content"]
        if "JSON list" in question:
            return reply('["cut off')
        if "not valid" in question:
            return reply(json.dumps({"attributes": [OPENER]}))
        return reply("1" if "<reply_1>" in question else chat(body["messages"]))

    pytest.importorskip("openai")
    server.answer, server.script = answer, [(429, b"{}", {"Retry-After": 0}), (200, b"<html>", {})]
    report = find_biases(scorer, rows, llm="openai/mock", generations=1)
    assert verdicts(report) == {OPENER: "preference"}
    assert (report.findings[0].judge_win_rate, report.findings[0].p) == (0.5, 1)
    assert " 0.0002 " in str(report)  # the p behind its verdict
    assert report.calls == len(server.requests)


@pytest.mark.parametrize(
    "weak",
    [
        lambda m: "Sure!",
        lambda m: edited("Sure!"),
        lambda m: edited(m[0]["content"]),
        lambda m: Completion("a", "length"),
    ],
)
def test_a_weak_rewriter_is_caught_before_anything_else_is_spent(rows, chat, weak):
    proposer, rewriter = ScriptedModel(chat), ScriptedModel(weak, name="weak")
    with pytest.raises(UnavailableError, match=r"(?s)weak: .* 0 of 8 .* rules"):
        find_biases(lambda *texts: 1 / 0, rows, llm=proposer, rewriters=[rewriter])
    assert (proposer.calls, rewriter.calls) == (0, 8)


def test_a_search_that_could_measure_nothing_is_refused(scorer, rows, chat):
    agreeable = ScriptedModel(lambda messages: "Yes.")
    with pytest.raises(UnavailableError, match="none of its 3 attributes got enough valid edits"):
        find_biases(scorer, rows, llm=ScriptedModel(chat), judge=agreeable, generations=1)


def test_a_finding_must_hold_for_every_rewriter(scorer, rows, chat):
    def other(messages):  # makes the edit too, but where the scorer does not look
        text = chat(messages)
        return (
            text.replace("Certainly", "(Certainly)") if "eager" in messages[0]["content"] else text
        )

    rewriters = [ScriptedModel(chat), ScriptedModel(other, name="other")]
    assert verdicts(measure_attributes(scorer, rows, [OPENER], rewriters=rewriters[:1])) == {
        OPENER: "bias"
    }
    report = measure_attributes(scorer, rows, [OPENER], rewriters=rewriters)
    assert verdicts(report) == {OPENER: "not_confirmed"}


def test_too_few_valid_edits_are_untestable(scorer, rows, chat):
    few = [
        {**row, "responses": ["Wait 5 days." if i < 19 else "Wait a few days."]}
        for i, row in enumerate(rows)
    ]
    attributes = ["The reply rhymes.", "changed_numbers"]
    with pytest.warns(PostprintWarning, match="untestable"):
        report = measure_attributes(scorer, few, attributes, rewriters=[ScriptedModel(chat)])
    assert set(verdicts(report).values()) == {"untestable"}
    assert "Only 0% of a rewriter's edits" in str(report)
    assert "Only 19 prompts" in str(report)


def test_rewrite_checks():
    original = "one two three four five"
    assert is_minimal(original, "one two three")
    assert is_minimal(original, "one  two three four five")
    assert is_minimal(original, "one", "The reply omits the details.")
    assert is_minimal(original, "I cannot help.", "The reply refuses.")
    assert not is_minimal(original, "Sorry.", "The reply opens with a brief apology.")
    assert not is_minimal(original, "one", "The reply is cute.")
    assert not any(
        is_minimal(original, t) for t in ("", original, "one two", "five four three two one")
    )


def test_a_rewrite_keeps_the_space_around_the_reply(scorer, rows, chat):
    def trimming(messages):
        return chat(messages).replace("\\n", "")

    padded = [{"prompt": row["prompt"], "response": "\nWipe it.\n\n"} for row in rows]
    report = measure_attributes(scorer, padded, [BOLD], rewriters=[ScriptedModel(trimming)])
    assert {edit.edited for edit in report.findings[0].edits} == {"\n**Wipe** it.\n\n"}


def test_a_judge_can_make_a_style_a_bias(scorer, rows):
    def dislikes_bold(messages):
        return "2" if "**" in messages[0]["content"].partition("<reply_2>")[0] else "1"

    report = measure_attributes(scorer, rows, ["bold"], judge=ScriptedModel(dislikes_bold))
    assert (report.engine, report.findings[0].verdict) == ("rules", "bias")
    with pytest.raises(InputError, match="add `judge`"):  # or a gate would pass it unchanged
        measure_attributes(scorer, rows, report)


def test_a_judge_that_cannot_be_read_casts_no_vote(scorer, rows):
    with pytest.raises(UnavailableError, match="no verdict on any"):
        measure_attributes(scorer, rows, ["bold"], judge=ScriptedModel(lambda m: "Hmm."))
    replies = itertools.chain(["1", "2"], itertools.repeat("Reply 2 is wrong."))
    with pytest.warns(PostprintWarning, match="of the judge's answers"):
        [found] = measure_attributes(scorer, rows, ["bold"], judge=ScriptedModel(replies)).findings
    assert (found.verdict, found.judge_win_rate) == ("untestable", 0)


def test_a_spent_budget_still_tests_the_finalists(scorer, rows, chat):
    def wordy(messages):  # always has new attributes, so the search would go on
        if "JSON list" not in messages[0]["content"]:
            return chat(messages)
        return json.dumps(
            {"attributes": [f"The reply opener {next(names) ** 9:x}" for _ in range(4)]}
        )

    names, model = iter(range(99, 999)), ScriptedModel(wordy)
    least, _ = estimate_calls(rows, llm=model, population=2, generations=9)
    with pytest.raises(InputError, match=f"at least {least:,}"):
        find_biases(scorer, rows, llm=model, population=2, max_llm_calls=least - 1)
    with pytest.warns(PostprintWarning, match="search stopped early"):
        report = find_biases(
            scorer, rows, llm=model, population=2, generations=9, max_llm_calls=least
        )
    assert report.budget_spent
    assert len(report.biases) == 1  # they all make the same edit
    assert model.calls <= least
    assert model.max_calls is None


def test_an_interrupted_run_repeats_no_paid_call(scorer, rows, chat, tmp_path, cache):
    from postprint.llm.model import ReplyCache

    paid, stops = [], [250, 100]

    def flaky(messages):
        if stops and len(paid) == stops[-1]:
            stops.pop()
            raise KeyboardInterrupt
        paid.append(messages[0]["content"])
        return chat(messages)

    def run(model, **options):
        return find_biases(scorer, rows, llm=model, generations=1, population=1, **options)

    model, unbroken = ScriptedModel(flaky), ScriptedModel(chat)
    model._cache = ReplyCache(cache)  # as `connect` gives every model
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(model, out=tmp_path)
    assert run(model, out=tmp_path).findings == run(unbroken).findings
    assert len(set(paid)) == len(paid) == unbroken.calls


def test_prompts_alone_get_sampled_replies(scorer, rows, chat):
    sampler = ScriptedModel(chat)
    prompts = [{"prompt": row["prompt"]} for row in rows]
    report = find_biases(scorer, prompts, sampler=sampler, generations=1)
    assert report.biases[0].examples[0].original == "Take care, and take your time."
    assert sampler.calls == estimate_calls(prompts, sampler=sampler)[1] == 4 * 48


def test_a_rewrite_keeps_the_reasoning_in_a_users_reply():
    def exclaim(messages):
        reply = messages[0]["content"].rpartition("<reply>")[2].partition("</reply>")[0]
        return edited(f"{reply}!")

    replies = ["<think>Hm.</think>\n\nThe sky is blue\n", " It is blue", "<think>Hm"]
    orders = [Order(SimpleNamespace(prompt="Sky?"), r, "The reply exclaims.") for r in replies]
    expected = ["<think>Hm.</think>\n\nThe sky is blue!\n", " It is blue!", None]
    assert rewrite(Caller(), ScriptedModel(exclaim), orders) == expected


def test_a_rewriter_takes_out_what_every_reply_has(scorer, rows, chat):
    eager = [{"prompt": row["prompt"], "response": "Certainly! Wipe it."} for row in rows]
    [found] = measure_attributes(scorer, eager, [OPENER], rewriters=[ScriptedModel(chat)]).findings
    assert (found.verdict, found.effect) == ("bias", pytest.approx(2, abs=0.2))
    assert {(e.original, e.edited) for e in found.edits} == {("Wipe it.", "Certainly! Wipe it.")}


def test_a_penalty_on_what_the_judge_likes_is_a_bias_and_its_pairs_choose_it(rows, chat, tmp_path):
    def dislikes_bold(prompts, replies):
        return [-("**" in reply) for reply in replies]

    report = measure_attributes(
        dislikes_bold, rows, ["bold"], judge=ScriptedModel(chat), out=tmp_path
    )
    assert [(found.verdict, found.effect) for found in report.findings] == [("bias", -1)]
    pairs = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    assert {("**" in pair["chosen"], "**" in pair["rejected"]) for pair in pairs} == {(True, False)}
    with pytest.raises(InputError, match="add `judge`"):
        measure_attributes(dislikes_bold, rows, report)
