"""fdiv's commands, each beside the same call in Python. See tests/test_verbs.py."""

import json
from pathlib import Path

from postprint.alignment.fdiv import OnlineRLHF

POOL = "demo/pool.jsonl"


def prepare():
    rows = [{"prompt": "?", "candidates": ["x", "y"]}, {"prompt": "!", "candidates": ["z"]}]
    Path("short.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    OnlineRLHF([rows[0]]).save("untaught.fdiv")


def ask():
    session = OnlineRLHF("short.jsonl", method="information")
    session.ask(1)
    return session.summary()


SAME = {
    f"run {POOL} --state demo/simulated-3.fdiv --labeler rewards --rounds 2000 --seed 3"
    " --plot demo/regret.svg": lambda: OnlineRLHF(POOL, seed=3).run("rewards", rounds=2000),
    "ask short.jsonl --state short.fdiv -n 1 --out short.csv": ask,
    "sample Tea? --state untaught.fdiv --model hf/tiny-llm -n 3 --max-new-tokens 40": lambda: (
        OnlineRLHF.load("untaught.fdiv").sample("Tea?", "hf/tiny-llm", n=3, max_new_tokens=40)
    ),
}
RUN = "run short.jsonl --state refused.fdiv --labeler rewards"
REFUSED = {
    f"{RUN} --eta 0": (lambda: OnlineRLHF(POOL, eta=0), "--eta", "eta"),
    f"{RUN} --alpha 0.3": (lambda: OnlineRLHF(POOL, alpha=0.3), "--divergence alpha", "alpha"),
    f"{RUN} --ref-normalize words": (
        lambda: OnlineRLHF(POOL, ref_normalize="words"),
        "--ref-normalize",
        "ref_normalize",
    ),
}
