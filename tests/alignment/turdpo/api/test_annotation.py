import json
import re
import shutil
from pathlib import Path

import pytest
from datasets import Dataset

from postprint import InputError, PostprintWarning
from postprint.alignment.turdpo import Calibrator, ReasoningGraph, Step, annotate, extract_graph
from postprint.alignment.turdpo.api import annotation
from postprint.llm import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")

SIGNALS = [f"{side}_{name}" for side in ("chosen", "rejected") for name in ("sem", "topo", "unc")]
PAIR = {"prompt": "3 pens at $4?", "chosen": "3 x 4 = 12", "rejected": "3 x 4 = 13"}
ANSWER = {
    "nodes": [{"text": text, "p": 0.8} for text in "abc"],
    "edges": [[0, 2], [1, 2]],
    "contradictions": [[0, 1]],
}
SAVED = Path(__file__).parents[3] / "formats" / "turdpo.calibrator.v1.json"


def test_annotate_adds_the_signals_and_keeps_other_columns():
    [row] = annotate(Dataset.from_list([{**PAIR, "id": 7}]).with_format("numpy"))
    assert list(row) == [*PAIR, "id", *SIGNALS]
    assert (row["chosen_sem"], row["rejected_sem"]) == pytest.approx((0.78, 0.42))
    assert (row["chosen_topo"], row["rejected_topo"]) == pytest.approx((1, 0.6))


def test_task_scores_replace_coverage():
    [row] = annotate([{**PAIR, "chosen_task_score": 0.25, "rejected_task_score": 0}])
    assert (row["chosen_sem"], row["rejected_sem"]) == pytest.approx((0.48, 0.02))


def test_the_cache_is_used_and_survives_damage(rows, cache, monkeypatch):
    first = annotate(rows).to_list()
    [saved] = (cache / "turdpo").iterdir()
    saved.write_text("[[1, 2")
    assert annotate(rows).to_list() == first
    monkeypatch.setattr(annotation, "measure", lambda *_: pytest.fail("measured again"))
    assert annotate(rows).to_list() == first
    with pytest.raises(pytest.fail.Exception):
        annotate(rows, k=2)


def test_the_cache_key_covers_every_file_of_the_rules(rows, cache, tmp_path, monkeypatch):
    folder = shutil.copytree(annotation._RULE_FOLDER, tmp_path / "algorithm")
    monkeypatch.setattr(annotation, "_RULE_FOLDER", folder)
    needed = ["rules", "signals"]  # and all that they import from their folder
    for name in needed:
        imports = " ".join(re.findall(r"(?m)^from .*", (folder / f"{name}.py").read_text()))
        words = set(re.findall(r"\w+", imports))
        needed += [x.stem for x in folder.glob("*.py") if x.stem in words - set(needed)]
    annotate(rows)
    for name in needed:
        with (folder / f"{name}.py").open("a") as file:
            file.write("# changed")
        annotate(rows)
    assert len(list((cache / "turdpo").iterdir())) == 1 + len(needed) >= 6


def test_a_function_can_extract():
    def extractor(prompt, reply):
        return ReasoningGraph([Step(reply, 1.0 if "12" in reply else 0.0)], [])

    [row] = annotate([PAIR], extractor=extractor)
    assert (row["chosen_sem"], row["rejected_sem"], row["chosen_topo"]) == (0.8, 0.4, 0)


def test_a_language_model_is_sampled_k_times_for_each_reply():
    model = ScriptedModel(lambda messages: json.dumps(ANSWER))
    [row] = annotate([PAIR], extractor="llm", llm=model, k=4)
    assert model.calls == 8
    assert row["chosen_topo"] == pytest.approx(1 - 0.4 / 3)


@pytest.mark.parametrize(
    "fault",
    [
        {"nodes": ANSWER["nodes"][:2]},
        {"nodes": [{"text": "a", "p": 7}] * 3},
        {"nodes": [{"text": "a", "p": "high"}] * 3},
        {"edges": [[0, 3]]},
        {"edges": [[0, 1, 2]]},
        {"contradictions": [[0, -1]]},
    ],
)
def test_two_invalid_answers_fall_back_to_the_rules(fault):
    model = ScriptedModel([json.dumps(ANSWER | fault)] * 2)
    with pytest.warns(PostprintWarning, match="1 of 1 cases"):
        graph = extract_graph(PAIR["prompt"], PAIR["chosen"], extractor="llm", llm=model)
    assert graph == extract_graph(PAIR["prompt"], PAIR["chosen"])
    assert model.calls == 2


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"weight": -1}, {}, 'row 0, column "weight": expected 0 or more'),
        (dict.fromkeys(SIGNALS, float("nan")), {}, 'row 0, column "chosen_sem"'),
        ({"chosen_sem": 1}, {}, 'no column is named "chosen_topo"'),
        ({"chosen_task_score": 1}, {}, 'no column is named "rejected_task_score"'),
        ({}, {"extractor": "rule"}, 'Did you mean "rules"'),
        ({}, {"extractor": "llm"}, "go together"),
        ({}, {"llm": "openai/x"}, "go together"),
        ({}, {"k": 4}, "the rules give 3"),
        ({}, {"extractor": lambda prompt, reply: {}}, "Return a ReasoningGraph"),
    ],
)
def test_bad_input_is_named(columns, options, message):
    with pytest.raises(InputError, match=message):
        annotate([PAIR | columns], **options)


def test_a_released_calibrator_opens():
    assert Calibrator.load(SAVED).reward([0.5, 1.0, 0.2]) == pytest.approx(0.6 * 12 + 0.4 * 2 - 0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "Upgrade postprint"),
        ("turdpo.calibrator", "other", "expected a file of kind"),
        ("0.0625", "0", "damaged"),
        ('"mix"', '"max"', "damaged"),
        ("}", "", "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, old, new, message):
    (tmp_path / "turdpo.json").write_text(SAVED.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Calibrator.load(tmp_path / "turdpo.json")


def test_a_copy_of_the_form_is_no_graph():
    copied = json.dumps(ANSWER | {"nodes": [{"text": "a step", "p": 0.9}] * 3})
    model, reply = ScriptedModel(lambda messages: copied), ("3 pens at $4?", "3 x 4 = 13")
    assert extract_graph(*reply, extractor="llm", llm=model) == extract_graph(*reply)
