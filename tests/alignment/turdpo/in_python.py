"""turdpo's commands, each beside the same call in Python. See tests/test_verbs.py."""

import json
from pathlib import Path

import numpy as np

from postprint.alignment.turdpo import Calibrator, TURDPOConfig, annotate

PAIRS = "demo/pairs.jsonl"


def prepare():
    rows = [
        {"prompt": "Sum?", "chosen": chosen, "rejected": "2 + 2 = 4"}
        for chosen in ("2 + 2 = 5", "2 + 2 = 4")
    ]
    Path("odd.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def suspects(path):
    rows = annotate(path).to_list()
    chosen, rejected = (
        Calibrator().reward([[row[f"{side}_{x}"] for x in ("sem", "topo", "unc")] for row in rows])
        for side in ("chosen", "rejected")
    )
    margins = np.sort(chosen - rejected)
    return {"pairs": len(rows), "suspect_pairs": [{"margin": x} for x in margins[margins < -1e-9]]}


SAME = {
    f"annotate {PAIRS} --out demo/annotated.jsonl --show 1 --plot demo/suspect.png": lambda: (
        suspects(PAIRS)
    ),
    "annotate odd.jsonl --out odd-annotated.jsonl": lambda: suspects("odd.jsonl"),
}
REFUSED = {
    f"annotate {PAIRS} --out unused.jsonl --extractor llm": (
        lambda: annotate(PAIRS, extractor="llm"),
        "--extractor llm and --llm",
        "extractor",
    ),
    f"train {PAIRS} --model demo/tiny-model --out unused --gamma -1": (
        lambda: TURDPOConfig("unused", use_cpu=True, bf16=False, tur_gamma=-1),
        "--gamma",
        "tur_gamma",
    ),
}
