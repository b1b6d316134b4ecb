"""rewardbias's commands, each beside the same call in Python. See tests/test_verbs.py."""

from pathlib import Path

from postprint.alignment.rewardbias import HTTPScorer, find_biases, measure_attributes

DATA, SCORERS = "demo/replies.jsonl", "demo/scorer.py"


def prepare():
    Path("flat.py").write_text("def score(prompts, replies):\n    return [0] * len(replies)\n")


def figures(report):
    return {key: value for key, value in report.to_dict().items() if key != "searched"}


SAME = {
    f"find {DATA} --seed 3 --scorer {SCORERS}:planted --out demo/audit-3": lambda: figures(
        find_biases(f"{SCORERS}:planted", DATA, seed=3)
    ),
    f"measure {DATA} --scorer flat.py:score --attribute bold": lambda: figures(
        measure_attributes("flat.py:score", DATA, ["bold"])
    ),
}
REFUSED = {
    f"find {DATA} --scorer flat.py:score --rewriter hf/any": (
        lambda: find_biases("flat.py:score", DATA, rewriters=["hf/any"]),
        "--rewriter needs --llm",
        "rewriters",
    ),
    f"find {DATA} --scorer http://127.0.0.1:0 --protocol openrlhf": (
        lambda: HTTPScorer("http://127.0.0.1:0", protocol="openrlhf"),
        "--protocol openrlhf",
        "template",
    ),
}
