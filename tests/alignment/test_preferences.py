import json
import subprocess
import sys

import pandas as pd
import pytest

from postprint import InputError, PostprintWarning
from postprint.alignment.preferences import as_preferences, read_preferences


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


ASKED, BLUE, BLACK = [user("Sky? ")], [assistant("It is blue.")], [assistant("It is black.")]
FORMATS = {
    "plain": {"prompt": "Sky? ", "chosen": "It is blue.", "rejected": "It is black."},
    "plain_implicit": {"chosen": "Sky? It is blue.", "rejected": "Sky? It is black."},
    "chat": {"prompt": ASKED, "chosen": BLUE, "rejected": BLACK},
    "chat_implicit": {"chosen": ASKED + BLUE, "rejected": ASKED + BLACK},
}
PLAIN = FORMATS["plain"]


def parse(*rows, **options):
    return as_preferences(rows, name="data", **options)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("row", FORMATS.values(), ids=FORMATS)
def test_each_format_gives_the_same_texts_from_each_kind_of_file(tmp_path, row, suffix):
    path, frame = tmp_path / f"pairs.{suffix}", pd.DataFrame([row, row])
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    pair = read_preferences(path).pairs[1]
    assert (pair.prompt.strip(), pair.chosen, pair.rejected) == (
        "Sky?",
        "It is blue.",
        "It is black.",
    )
    assert pair.record["chosen"] == row["chosen"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "Sky? ", "chosen": BLUE, "rejected": BLACK}, "chat"),
        ({**PLAIN, "prompt": ASKED}, "chat"),
        ({"prompt": "Sky? ", **FORMATS["chat_implicit"]}, "chat_implicit"),
    ],
)
def test_mixed_rows_become_conversations(row, expected):
    assert parse(row).pairs[0].record == FORMATS[expected]


def test_a_prompt_that_the_replies_do_not_repeat_is_kept():
    row = {"prompt": [{"role": "system", "content": "Be brief."}], **FORMATS["chat_implicit"]}
    assert parse(row).pairs[0].record == row


def test_a_prompt_that_a_later_turn_happens_to_hold_is_kept():
    opening = [assistant("Which?"), user("The Sky? Yes.")]
    row = {"prompt": ASKED, "chosen": opening + BLUE, "rejected": opening + BLACK}
    assert parse(row).pairs[0].record == row


def test_a_repeated_prompt_of_several_turns_is_not_trained_on_twice():
    turns = [user("Hello."), assistant("Hello!"), *ASKED]
    replies = {"chosen": turns + BLUE, "rejected": turns + BLACK}
    assert parse({"prompt": turns, **replies}).pairs[0].record == replies


def test_a_shared_start_is_not_cut_inside_a_word():
    [pair] = parse({"chosen": "The sky is blue", "rejected": "The sky is black"}).pairs
    assert (pair.prompt, pair.chosen) == ("The sky is ", "blue")


def test_candidates_give_every_strictly_ordered_pair():
    row = {"prompt": "Q", "candidates": list("abcd"), "rewards": [1, 0, 1, 0.5], "weight": 2}
    pairs = parse(row).pairs
    assert sorted(x.chosen + x.rejected for x in pairs) == ["ab", "ad", "cb", "cd", "db"]
    assert pairs[0].record == {"prompt": "Q", "chosen": "a", "rejected": "b", "weight": 2}


def test_what_states_no_preference_is_dropped_and_counted():
    rows = [PLAIN, {**PLAIN, "chosen": " "}, {**PLAIN, "rejected": None}]
    rows += [{**PLAIN, "rejected": "It is blue. "}, {**PLAIN, "chosen": [assistant("")]}]
    with pytest.warns(PostprintWarning, match="3 empty, 1 identical"):
        found = parse(*rows)
    assert (len(found.pairs), found.dropped) == (1, {"empty": 3, "identical": 1, "unranked": 0})


def test_other_columns_keep_their_values_and_names_match_loosely(tmp_path):
    extra = {"id": 3, "code": "007", "options": {"think": False}, "checked": True}
    path = tmp_path / "pairs.jsonl"
    path.write_text(json.dumps({"Prompt": "Q", "CHOSEN": "1", "rejected": "[2]", **extra}))
    [pair] = read_preferences(path).pairs
    assert pair.record == {"prompt": "Q", "chosen": "1", "rejected": "[2]", **extra}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Q", "chosen": "a"}, 'no column is named "rejected"'),
        ({"question": "Q", "chosen": "a", "rejected": "b"}, "row 0: there is no prompt"),
        ({**PLAIN, "weight": float("nan")}, 'row 0, column "weight": expected a finite'),
        ({**PLAIN, "images": []}, "images are not supported"),
        ({**PLAIN, "chosen": [assistant([{"type": "image"}])]}, 'column "chosen": expected text'),
        ({**PLAIN, "chosen": '[{"role": "assistant", "content": "cut'}, "expected a list"),
        ({**PLAIN, "chosen": [{"from": "gpt", "value": "a"}]}, 'column "chosen": expected text'),
        ({"prompt": "Q", "candidates": ["a", "b"], "rewards": [1]}, "2 candidates, but 1 rewards"),
        ({"prompt": "Q", "candidates": ["a", "b"], "rewards": [1, None]}, 'column "rewards"'),
        ({"prompt": "Q", "candidates": ["a", "b"], "rewards": [1, 1]}, r"left \(1 unranked"),
    ],
)
def test_bad_rows_are_named(row, message):
    with pytest.raises(InputError, match=message):
        parse(row, numbers=["weight"])


def test_formats_cannot_change_between_rows():
    with pytest.raises(InputError, match="row 1: not in the format"):
        parse(PLAIN, FORMATS["chat"])


def test_it_runs_on_the_core_install():
    script = "import sys, postprint.alignment.preferences\n"
    script += "print({'torch', 'datasets'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
