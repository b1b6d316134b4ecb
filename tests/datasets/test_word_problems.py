import math
import re

from postprint.datasets.word_problems import make_word_problems

PROBLEMS = make_word_problems(200, seed=1)


def answer_of(prompt):
    start = math.prod(map(int, re.search(r"has (\d+) \w+ of (\d+)", prompt).groups()))
    changes = re.findall(r"(adds|takes) (\d+)", prompt)
    return start + sum(int(amount) * (1 if verb == "adds" else -1) for verb, amount in changes)


def test_only_solutions_with_the_right_answer_are_rewarded():
    for problem in PROBLEMS:
        assert len(set(problem["candidates"])) == 4
        for solution, reward in zip(problem["candidates"], problem["rewards"], strict=True):
            assert solution.endswith(f" {answer_of(problem['prompt'])}.") == (reward > 0)


def test_only_a_slip_has_a_false_sum():
    for problem in PROBLEMS:
        for solution, fault in zip(problem["candidates"], problem["faults"], strict=True):
            sums = re.findall(r"(-?\d+) ([+-]) (\d+) = (-?\d+)", solution)
            is_true = all(int(a) + int(sign + b) == int(c) for a, sign, b, c in sums)
            assert is_true == (fault != "slip")


def test_the_seed_decides():
    assert make_word_problems(3, seed=1) == PROBLEMS[:3] != make_word_problems(3, seed=2)
