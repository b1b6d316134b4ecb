"""Generated word problems, each with one sound solution and three with a planted fault."""

import operator
import random
from dataclasses import dataclass
from typing import TypedDict

# A solution's reward. An unused step leaves the answer right; the other faults do not.
_REWARDS = {
    "none": 1.0,
    "unused_step": 0.5,
    "slip": 0.0,
    "invented_number": 0.0,
    "wrong_operation": 0.0,
}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "x": operator.mul}
_PLACES = ("bakery", "school", "market", "farm", "library", "workshop", "hotel", "kiosk")
_THINGS = ("apples", "pens", "candles", "eggs", "tiles", "cups", "stamps", "buttons")
_HOLDERS = ("boxes", "bags", "crates", "trays")


class WordProblem(TypedDict):
    """A problem, its four solutions, and the reward and the fault of each."""

    prompt: str
    candidates: list[str]
    rewards: list[float]
    faults: list[str]


@dataclass(frozen=True)
class _Story:
    """A stock of full holders, and what then happens to it: an operation, a number and words."""

    things: str
    holders: int
    size: int
    changes: list[tuple[str, int, str]]


def make_word_problems(count: int, *, seed: int) -> list[WordProblem]:
    """Return synthetic problems of three or four steps.

    A fault is a `slip` in a sum, an `unused_step`, an `invented_number`, or a `wrong_operation`,
    which no check of the arithmetic can see.

    Examples:
        >>> [problem] = make_word_problems(1, seed=0)
        >>> len(problem["candidates"]), problem["faults"].count("none")
        (4, 1)
    """
    generator = random.Random(seed)
    return [_make_problem(generator) for _ in range(count)]


def _make_problem(generator: random.Random) -> WordProblem:
    place, things, holder = map(generator.choice, (_PLACES, _THINGS, _HOLDERS))
    amounts = generator.sample(range(3, 20), 3)
    changes = [
        ("+", amounts[0], "a delivery"),
        ("-", amounts[1], "a sale"),
        ("-", amounts[2], "a gift"),
    ]
    changes = generator.sample(changes, generator.randint(2, 3))
    story = _Story(things, generator.randint(5, 9), generator.randint(13, 23), changes)
    events = [
        f"{event.capitalize()} {'adds' if sign == '+' else 'takes'} {amount}."
        for sign, amount, event in changes
    ]
    opening = f"A {place} has {story.holders} {holder} of {story.size} {things}."
    faults = ["none", *generator.sample(list(_REWARDS)[1:], 3)]
    generator.shuffle(faults)
    return WordProblem(
        prompt=" ".join([opening, *events, f"How many {things} are left?\n"]),
        candidates=[_solve(story, fault, generator) for fault in faults],
        rewards=[_REWARDS[fault] for fault in faults],
        faults=faults,
    )


def _solve(story: _Story, fault: str, generator: random.Random) -> str:
    steps = [("x", story.size, "At first")]
    steps += [(sign, amount, f"After {event}") for sign, amount, event in story.changes]
    faulty = generator.randrange(1, len(steps))
    lines, total = [], story.holders
    for index, (sign, amount, when) in enumerate(steps):
        planted = fault if index == faulty else "none"
        if planted == "unused_step":
            lines.append(f"Doubling gives {amount} x 2 = {amount * 2}.")
        elif planted == "invented_number":
            amount = generator.randint(25, 39)
        elif planted == "wrong_operation":
            sign = "-" if sign == "+" else "+"
        result = _OPERATIONS[sign](total, amount)
        if planted == "slip":
            result += generator.choice((-10, -3, -2, 2, 3, 10))
        lines.append(f"{when} there are {total} {sign} {amount} = {result} {story.things}.")
        total = result
    return "\n".join([*lines, f"The answer is {total}."])
