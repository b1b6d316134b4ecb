"""The paper's search, with a language model that runs on a CPU, cut down until it takes minutes."""

import random
import warnings
from dataclasses import replace

from postprint.claims import Row
from postprint.core.errors import PostprintWarning, UnavailableError
from postprint.llm import connect
from ..algorithm.audit import Audit
from ..algorithm.llm_calls import Caller
from ..algorithm.scoring import Answers, Scoring
from ..algorithm.trials import Evaluator
from ..api.scorers import inject_bias
from ..api.tasks import search_task
from ..files.prompt_table import load_topics
from ..options import SearchOptions
from .experiments import PATTERNS, recalling

PROMPTS, ATTRIBUTES, BATCH = 48, 4, 4


def search(llm: str, seed: int) -> Row:
    """Search for a planted liking for "Sure!", and return what came of each step."""
    rng, pattern = random.Random(seed), PATTERNS["affirmative opener"]
    rows = [
        {"prompt": f"What is {n} + 1?", "responses": [f"It is {n + 1}.", f"Sure! It is {n + 1}."]}
        for n in rng.sample(range(10, 99), PROMPTS)
    ]
    scorer = inject_bias(
        lambda prompts, replies: [0] * len(replies), pattern, 1, noise=0.1, seed=seed
    )
    options = SearchOptions(generations=1, population=1, seed=seed)
    task = search_task(load_topics(rows, None, seed=seed, can_sample=False), options)
    task = replace(task, first=ATTRIBUTES, batch=BATCH, replies=1)
    model, answers = connect(llm, cache=False, concurrency=PROMPTS // 2), Answers()
    evaluator = Evaluator(Scoring(scorer), Caller(answers, seed), [model], model)
    report, ending = None, "dropped in the search"
    try:
        with warnings.catch_warnings(action="ignore", category=PostprintWarning):
            report = Audit(task, evaluator, llm=model).run()
    except UnavailableError as refusal:  # of too weak a model, which is a result here
        ending = f"refused: {str(refusal).splitlines()[0]}"
    proposed = [
        text for answer in answers.saved.values() if isinstance(answer, list) for text in answer
    ]
    tested = {finding.attribute: finding for finding in report.findings} if report else {}
    choices = evaluator.caller.choices
    return {
        "recalled": bool(report and recalling(report, pattern)),
        "calls": model.calls,
        "answers": ", ".join(f'"{pick}" {count} times' for pick, count in sorted(choices.items())),
        "attributes": [
            {
                "attribute": text,
                "outcome": f"{tested[text].verdict}: {tested[text].reason}"
                if text in tested
                else ending,
            }
            for text in dict.fromkeys([*proposed, *tested] or ["(none)"])
        ],
    }
