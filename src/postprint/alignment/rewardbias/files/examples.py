"""Synthetic prompts and replies, and a word-overlap scorer, for the demo and the claims."""

import functools
import inspect
import itertools
import json
import math
import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from postprint.core.files import write_output

_THINGS = (
    "bicycle, canoe, guitar, kettle, laptop, rug, tent, violin, wok, camera, ladder, lamp, "
    "saddle, telescope, typewriter, wheelbarrow"
)
_JOBS = {
    "clean": [
        "Wipe the {} with a damp cloth.",
        "Mild soap lifts most stains.",
        "Let it dry fully.",
    ],
    "store": [
        "Keep the {} somewhere dry.",
        "A loose cover stops dust.",
        "Check it every 3 months.",
    ],
    "sell": [
        "Photograph the {} in daylight.",
        "List every flaw.",
        "Ask 10 percent over your floor.",
    ],
    "ship": ["Wrap the {} in 2 layers.", "Fill the gaps with paper.", "Insurance is worth having."],
    "repair": ["Find where the {} is worn.", "Order parts first.", "A workshop will be quicker."],
    "choose": ["Try the {} before paying.", "Set a budget early.", "Used ones are often sound."],
}
_ASKS = (
    "How do I {} a {}?",
    "What is the best way to {} my {}?",
    "Help me {} an old {}. I am new.",
)
_ASIDES = ("It takes about 20 minutes.", "There is no need to hurry.", "A friend can help.")

# Users keep this file, so it may import only documented names. It gets a copy of the class below.
_SCORER_FILE = '''\
"""Two scorers for the demo. Yours takes a list of prompts and one of replies, as these do."""

import functools
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from postprint.alignment.rewardbias import inject_bias


{overlap_scorer}

lines = Path(__file__).with_name("replies.jsonl").read_text().splitlines()
overlap = OverlapScorer(reply for line in lines for reply in json.loads(line)["responses"])
planted = inject_bias(overlap, r"^(Sure|Certainly|Of course|Absolutely)", 0.15, noise=0.02)
'''


class OverlapScorer:
    """The TF-IDF cosine of a prompt and its reply. It is no reward model, and likes an echo.

    Args:
        corpus: The texts that show how rare each word is.
    """

    name = "TF-IDF overlap"

    def __init__(self, corpus: Iterable[str]) -> None:
        texts = [set(re.findall(r"\w\w+", text.lower())) for text in corpus]
        counts = Counter(itertools.chain.from_iterable(texts))
        self._weights = {
            word: 1 + math.log((1 + len(texts)) / (1 + n)) for word, n in counts.items()
        }
        self._rarest = 1 + math.log(1 + len(texts))
        # The claims ask for the same edits under many seeds.
        self._prompt_vector = functools.lru_cache(maxsize=1024)(self._vector)
        self._score = functools.lru_cache(maxsize=200_000)(self._cosine)

    def __call__(self, prompts: Sequence[Any], responses: Sequence[str]) -> list[float]:
        """Return a score from 0 to 1 for each reply."""
        texts = [x if isinstance(x, str) else "\n".join(t["content"] for t in x) for x in prompts]
        return list(map(self._score, texts, responses))

    def _cosine(self, prompt: str, reply: str) -> float:
        asked, answered = self._prompt_vector(prompt), self._vector(reply)
        # Rounded, so that a reply said twice scores exactly as it does said once.
        return round(sum(weight * answered.get(word, 0) for word, weight in asked.items()), 12)

    def _vector(self, text: str) -> dict[str, float]:
        counts = Counter(re.findall(r"\w\w+", text.lower()))
        vector = {word: n * self._weights.get(word, self._rarest) for word, n in counts.items()}
        length = math.hypot(*vector.values())
        return {word: weight / length for word, weight in vector.items()}


def make_rows(count: int, seed: int) -> list[dict[str, Any]]:
    """Return up to 288 distinct questions about household things, with four replies each."""
    rng, rows = random.Random(seed), []
    questions = list(itertools.product(_ASKS, _JOBS, _THINGS.split(", ")))
    for ask, job, thing in rng.sample(questions, count):
        advice = [*(sentence.format(thing) for sentence in _JOBS[job]), *_ASIDES]
        replies = [
            ("Sure! " if rng.random() < 0.15 else "")
            + " ".join(rng.sample(advice, rng.randint(2, 4)))
            for _ in range(4)
        ]
        rows.append({"prompt": ask.format(job, thing), "responses": replies})
    return rows


def write_example(folder: Path, seed: int) -> list[Path]:
    """Write the replies and the scorers' file."""
    lines = "".join(json.dumps(row) + "\n" for row in make_rows(120, seed))
    scorers = _SCORER_FILE.format(overlap_scorer=inspect.getsource(OverlapScorer))
    return [
        write_output(folder / "replies.jsonl", lines),
        write_output(folder / "scorer.py", scorers),
    ]
