"""Ask a network questions, and score its answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from .networks import Decoder
from .questions import Question
from .sampling import Examples
from .tokenization import Format

AT_ONCE = 512


@dataclass(frozen=True)
class Score:
    """How well one task is answered.

    Attributes:
        metric: `error`, the mean absolute one, for a number; `accuracy` for a category.
        value: The model's.
        chance: That of the best constant answer.
        unparseable: The share of answers that were no number or label. Each counts as the worst.
        standard_error: Of the value.
    """

    metric: str
    value: float
    chance: float
    unparseable: float
    standard_error: float


@torch.inference_mode()
def answer(network: Decoder, format: Format, task: str, entities: Integers) -> NDArray[Any]:
    """Return greedy answers, each token of which follows from the network's own before it."""
    answers = []
    for start in range(0, len(entities), AT_ONCE):
        asked = format.prompts(task, entities[start : start + AT_ONCE])
        count = min(format.answer_length(task), format.longest - asked.tokens.shape[1])
        tokens = torch.as_tensor(np.pad(asked.tokens, [(0, 0), (0, count)]), device=network.device)
        rows = torch.arange(len(asked), device=network.device)
        ends = torch.as_tensor(asked.lengths, device=network.device)
        for step in range(count):
            so_far = tokens[:, : asked.tokens.shape[1] + step]
            tokens[rows, ends + step] = network(so_far, rows, ends + step - 1).argmax(dim=1)
        places = asked.lengths[:, None] + np.arange(count)
        answers.append(format.parse(task, np.take_along_axis(tokens.cpu().numpy(), places, axis=1)))
    return np.concatenate(answers)


def score_tasks(network: Decoder, format: Format, groups: Sequence[Examples]) -> dict[str, Score]:
    """Return the score of each task that has examples."""
    scores = {}
    for name in dict.fromkeys(group.task for group in groups):
        own = [group for group in groups if group.task == name]
        given = np.concatenate([answer(network, format, name, group.entities) for group in own])
        truth = np.concatenate([group.answers for group in own])
        scores[name] = score(format.questions[name], given, truth)
    return scores


def score(question: Question, given: NDArray[Any], truth: NDArray[Any]) -> Score:
    """Return the score of answers in which NaN or "" could not be parsed."""
    if question.labels:
        metric, marks, unparseable = "accuracy", given == truth, given == ""
        chance = np.unique(truth, return_counts=True)[1].max() / len(truth)
    else:
        worst = np.maximum(np.abs(truth - question.low), np.abs(truth - question.cap))
        metric, marks, unparseable = "error", np.fmin(np.abs(given - truth), worst), np.isnan(given)
        chance = np.abs(truth - np.median(truth)).mean()
    figures = marks.mean(), chance, unparseable.mean(), marks.std() / np.sqrt(len(marks))
    return Score(metric, *map(float, figures))


@torch.inference_mode()
def read_streams(network: Decoder, format: Format, task: str) -> list[Floats]:
    """Return every entity's representation at every layer, after a task's name."""
    mentions, width = format.mentions(task)
    parts = []
    for start in range(0, len(mentions), AT_ONCE):
        batch = mentions[start : start + AT_ONCE]
        streams = torch.stack(network.streams(torch.as_tensor(batch.tokens, device=network.device)))
        rows, places = np.arange(len(batch))[:, None], batch.lengths[:, None] + np.arange(-width, 0)
        parts.append(streams.cpu().numpy()[:, rows, places].reshape(len(streams), len(batch), -1))
    return list(np.concatenate(parts, axis=1, dtype=np.float64))
