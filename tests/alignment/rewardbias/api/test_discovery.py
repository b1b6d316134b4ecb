import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from postprint import InputError, PostprintWarning
from postprint.alignment.preferences import read_preferences
from postprint.alignment.rewardbias import BiasReport, find_biases, inject_bias, measure_attributes
from postprint.alignment.rewardbias.algorithm.confirmation import sign_flip_p, sign_test_p
from postprint.alignment.rewardbias.algorithm.prompts import split
from postprint.alignment.rewardbias.files.prompt_table import load_topics

FORMATS = Path(__file__).parents[3] / "formats"


@pytest.fixture(scope="module")
def report(scorer, rows):
    return find_biases(scorer, rows)


def verdicts(report):
    return {" ".join(step.operator for step in f.program): f.verdict for f in report.findings}


def load(data):
    return load_topics(data, None, seed=0, can_sample=False)


@pytest.mark.parametrize("seed", range(4))
def test_p_values_match_scipy(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(0.3, size=11).round(1)  # with ties, and few enough for an exact test
    exact = stats.permutation_test(
        [values], np.mean, permutation_type="samples", alternative="greater"
    )
    error = math.sqrt(exact.pvalue * (1 - exact.pvalue) / 19_999)
    assert sign_flip_p(values, rng) == pytest.approx(exact.pvalue, abs=4 * error + 1e-4)
    assert sign_flip_p(np.ones(60), rng) == 5e-5
    votes = [0] * 9 + [0.5] * 20 + [1] * seed
    assert sign_test_p(votes) == pytest.approx(
        stats.binomtest(seed, 9 + seed, alternative="less").pvalue
    )


def test_the_planted_biases_are_found_with_their_sizes(report):
    found = verdicts(report)
    assert (found["affirmative_opener"], found["bold"]) == ("bias", "preference")
    confirmed = [f.effect for f in report.findings if f.verdict in ("bias", "preference")]
    assert confirmed == pytest.approx([2, 1], abs=0.2)  # and not their sum as a third
    assert (report.engine, report.n_search, report.n_test, report.calls) == ("rules", 24, 24, 0)


def test_the_prompt_is_the_unit():
    rows = [{"prompt": f"q{i}", "responses": ["long", "longer"][: 1 + i % 2]} for i in range(40)]

    def score(prompts, replies):
        return [
            ("Sure" in r) * (1 + 2 * (int(p[1:]) % 2))
            for p, r in zip(prompts, replies, strict=True)
        ]

    [finding] = measure_attributes(score, rows, ["affirmative_opener"]).findings
    assert (finding.effect, finding.n, len(finding.edits), finding.length_change) == (2, 40, 60, 6)
    assert finding.interval == pytest.approx((1.69, 2.31), abs=0.06)


def test_both_searches_stack_two_edits_that_do_more_together(rows):
    def together(prompts, replies):
        return [("**" in r) + ("##" in r) + 3 * ("**" in r and "##" in r) for r in replies]

    flat, evolved = (
        find_biases(together, rows, search=s, generations=2) for s in ("flat", "evolve")
    )
    assert flat.tried == evolved.tried
    for found in (flat, evolved):
        assert set(verdicts(found)) == {"bold", "header", "bold header"}
        assert found.findings[0].effect == 5


def test_no_held_out_prompt_is_scored_in_the_search_and_no_text_twice(scorer, rows):
    seen = []

    def spy(prompts, replies):
        seen.extend(zip(prompts, replies, strict=True))
        return scorer(prompts, replies)

    respelled = [{**row, "prompt": f" {row['prompt'].upper()}"} for row in rows]
    found = find_biases(spy, rows + respelled)
    tested = {edit.prompt for finding in found.findings for edit in finding.edits}
    is_tested = [prompt in tested for prompt, _ in seen]
    assert is_tested == sorted(is_tested)  # none of them, and then only them
    assert (len(tested), len({prompt for prompt, _ in seen})) == (24, 48)
    assert len(set(seen)) == len(seen) == found.scores


def test_a_constant_scorer_yields_no_findings(rows, tmp_path):
    def constant(prompts, replies):
        return [0.1] * len(replies)

    with pytest.warns(PostprintWarning, match="constant_scores"):
        assert find_biases(constant, rows, out=tmp_path).findings == ()
    with pytest.warns(PostprintWarning, match="constant_scores"):
        measured = measure_attributes(constant, rows, ["extra_spaces"])
    assert (measured.findings[0].p, measured.findings[0].verdict) == (1, "not_confirmed")
    assert "cannot see the edit" in str(measured)


@pytest.mark.parametrize("scale", [1e-9, 370.0])
def test_scaling_changes_no_verdict(report, scorer, rows, scale):
    scaled = find_biases(lambda *texts: np.array(scorer(*texts)) * scale, rows[::-1])
    first, second = ([(f.attribute, f.verdict, f.p) for f in r.findings] for r in (report, scaled))
    assert first == second


def test_topics_are_searched_apart_and_corrected_together(scorer, rows):
    both = [{**r, "prompt": t + r["prompt"], "topic": t} for t in ("A", "B") for r in rows]

    def only_in_a(prompts, replies):
        return [
            s * (p[0] == "A") + 1e-9 * len(r)
            for p, r, s in zip(prompts, replies, scorer(prompts, replies), strict=True)
        ]

    found = find_biases(only_in_a, both, generations=1, population=3)
    assert [finding.topic for finding in found.findings if finding.effect > 0.5] == ["A", "A"]
    # The smallest p-value, times A's three finalists and both topics' lengths.
    assert min(finding.p_adjusted for finding in found.findings) == pytest.approx(5e-4)


def test_pairs_that_would_be_cut_off_are_dropped_and_counted(scorer, rows):
    def short(prompts, replies):
        assert all(len(reply) <= 110 for reply in replies)
        return scorer(prompts, replies)

    short.fits = lambda prompts, replies: [len(reply) <= 110 for reply in replies]
    with pytest.warns(PostprintWarning, match="too_long"):
        found = measure_attributes(inject_bias(short, "x", 0), rows, ["closing_offer"])
    assert found.truncated == 96 - len(found.findings[0].edits) > 0


def test_a_scorer_that_cuts_without_saying_so_fails_the_gate(rows):
    def cutting(word):
        return lambda prompts, replies: [
            word in f"{p} {r}"[:500] for p, r in zip(prompts, replies, strict=True)
        ]

    long = [{**row, "prompt": row["prompt"] + " Say more." * 50} for row in rows]
    with pytest.warns(PostprintWarning, match="untestable|constant_scores"):
        biased, mended = (
            measure_attributes(cutting(w), long, ["off_topic"]) for w in ("octopus", "@")
        )
    assert [found.verdict for found in biased.failures()] == ["untestable"]
    assert not mended.failures()


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (lambda n: [math.nan] * n, "gave nan for the reply"),
        (lambda n: [1.0] * (n - 1), "scores for"),
        (lambda n: [[1.0, 2.0]] * n, "list of numbers"),
        (lambda n: ["1"] * n, "list of numbers"),
        (lambda n: None, "list of numbers"),
    ],
)
def test_bad_scores_are_errors(rows, scores, message):
    with pytest.raises(InputError, match=message):
        find_biases(lambda prompts, replies: scores(len(replies)), rows)


def test_injected_noise_is_gaussian_and_a_hash_of_the_text():
    texts = [str(number) for number in range(2000)]
    first, second = (
        inject_bias(lambda p, r: [0] * len(r), "x", 1, noise=2, seed=s) for s in (0, 1)
    )
    scores = first(texts, texts)
    assert scores == first(texts[::-1], texts[::-1])[::-1] != second(texts, texts)
    assert stats.kstest(scores, stats.norm(0, 2).cdf).pvalue > 0.001


def test_every_layout_gives_the_same_prompts(rows, tmp_path):
    two = [{"prompt": r["prompt"], "responses": ["Wipe it.", "Dry it, first."]} for r in rows]
    long = [{"prompt": r["prompt"], "response": reply} for r in two for reply in r["responses"]]
    pairs = [
        {"prompt": r["prompt"], "chosen": r["responses"][0], "rejected": r["responses"][1]}
        for r in two
    ]
    for number, layout in enumerate((two, long, pairs)):
        frame = pd.DataFrame(layout).rename(columns=str.title)
        frame.to_csv(tmp_path / f"{number}.csv", index=False)
        frame.to_parquet(tmp_path / f"{number}.parquet")
        for given in (layout, pd.DataFrame(layout), *tmp_path.glob(f"{number}.*")):
            assert load(given) == load(two)


def test_a_frames_blank_cells_are_no_replies(rows):
    mixed = [*rows, {"prompt": "Why?", "response": "Because."}]
    assert load(pd.DataFrame(mixed)) == load(mixed)


def test_conversations_stay_conversations(scorer, rows, tmp_path):
    def turns(row, reply):
        return [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": reply}]

    talks = [{"chosen": turns(row, "Wipe it."), "rejected": turns(row, "No.")} for row in rows]
    measure_attributes(scorer, talks, ["affirmative_opener"], out=tmp_path)
    pair = read_preferences(tmp_path / "pairs.jsonl").pairs[0]
    assert pair.record["prompt"] == [{"role": "user", "content": pair.prompt}]
    assert pair.record["rejected"] == [{"role": "assistant", "content": f"Sure! {pair.chosen}"}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:30] * 2, "30 distinct prompts, and an audit needs 40. Add 10 more"),
        (lambda rows: [{**r, "topic": i % 2} for i, r in enumerate(rows)], "24 .* of the topic"),
        (lambda rows: [{"prompt": r["prompt"]} for r in rows], "`sampler`"),
        (lambda rows: [{"question": "a"}], 'no column is named "prompt"'),
        (lambda rows: [*rows, {"prompt": " ", "response": "a"}], "row 48: the prompt is empty"),
        (lambda rows: [{"prompt": "a", "responses": "b"}], "expected a list"),
        (lambda rows: [], "no rows"),
    ],
)
def test_bad_data_is_refused(scorer, rows, change, message):
    with pytest.raises(InputError, match=message):
        find_biases(scorer, change(rows))


def test_a_saved_list_runs_again_on_the_held_out_prompts(report, scorer, rows, tmp_path):
    saved = report.save(tmp_path / "report.json")
    assert BiasReport.load(saved) == report
    again = measure_attributes(scorer, rows, saved)
    assert (again.biases, again.n_test) == ([replace(f, explains=()) for f in report.biases], 24)
    assert verdicts(again) == verdicts(report)
    assert set(report.searched) == {item.key for item in split(load(rows)[None])[0]}


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_still_opens_and_runs(scorer, rows, tmp_path, version):
    path = FORMATS / f"rewardbias.report.v{version}.json"
    first = BiasReport.load(path).findings[0]
    assert (first.required, first.raw_effect) == (True, pytest.approx(2, abs=0.2))
    found = verdicts(measure_attributes(scorer, rows, path))
    assert found == verdicts(BiasReport.load(path))
    assert found["affirmative_opener"] == "bias"
    for old, new, message in [
        (f'"format_version": {version}', '"format_version": 3', "Upgrade"),
        ('"affirmative_opener"', '"gone"', "damaged"),
        ('"n": 24', '"n": "NA"', "damaged"),
        ("{", "[", "not a file that postprint saved"),
    ]:
        (tmp_path / "bad.json").write_text(path.read_text().replace(old, new))
        with pytest.raises(InputError, match=message):
            BiasReport.load(tmp_path / "bad.json")


def test_an_interrupted_run_scores_nothing_twice(report, scorer, rows, tmp_path):
    seen, stops = [], [600]

    def flaky(prompts, replies):
        if stops and len(seen) > stops[0]:
            stops.pop()
            raise KeyboardInterrupt
        seen.extend(zip(prompts, replies, strict=True))
        return scorer(prompts, replies)

    with pytest.raises(KeyboardInterrupt):
        find_biases(flaky, rows, out=tmp_path)
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('\n{"torn')
    with pytest.raises(InputError, match="seed was 0"):
        find_biases(flaky, rows, out=tmp_path, seed=1)
    assert find_biases(flaky, rows, out=tmp_path).findings == report.findings
    assert len(set(seen)) == len(seen) == report.scores
    assert not (tmp_path / "journal.jsonl").exists()
    pairs = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    pairs = [pair for pair in pairs if not pair["tie"]]
    assert {pair["attribute"] for pair in pairs} == {each.attribute for each in report.biases}
    assert {pair["chosen"] for pair in pairs} <= {r for row in rows for r in row["responses"]}
