"""A duel as the authors' loop writes it: the peer for speed, and the tests' oracle.

Both arms' whole texts are read again at every token. For the neural reward each candidate's text
is embedded afresh and gets a backward pass of its own. It shares no decoding code with the product.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from postprint.core.arrays import Floats
from ..algorithm.language_model import FrozenModel
from ..algorithm.rewards import NeuralReward, TokenReward

Replies = list[list[int]]


@torch.no_grad()
def token_duel(frozen: FrozenModel, reward: TokenReward, prompt: list[int], steps: int) -> Replies:
    """Return both arms' tokens under the token reward, with any end token."""
    features, settings = reward.vocabulary.features, reward.settings
    differences = np.array([answer.features for answer in reward._answers])
    inverse = np.linalg.inv(np.eye(differences.shape[1]) + differences.T @ differences)
    replies: Replies = [[], []]
    for step in range(steps):
        is_copy = replies[0] == replies[1]
        for arm, reply in enumerate(replies):
            if reply and reply[-1] in frozen.ends:
                continue
            chances = _probabilities(frozen, prompt + reply)
            top = np.argsort(-chances)[: settings.candidates]
            top = top[chances[top] >= 0.02 * chances.max()]
            scores = np.log(chances[top]) + reward.bias[top]
            if arm and len(top) > 1:
                gaps = features(top) + features(reply).sum(0) - features(replies[0]).sum(0)
                bonus = np.sqrt(((gaps @ inverse) * gaps).sum(axis=1).clip(min=0))
                scores += settings.bonus_weight * (bonus - bonus.mean()) / bonus.std()
                if is_copy and step >= 3:
                    scores[top == replies[0][-1]] = -math.inf
            reply.append(int(top[scores.argmax()]))
    return replies


def neural_duel(
    frozen: FrozenModel,
    reward: NeuralReward,
    prompt: list[int],
    steps: int,
) -> Replies:
    """Return both arms' tokens under the paper's score, with the model as its own encoder."""
    settings, state = reward.settings, reward._state
    weights = [torch.tensor(state[name], requires_grad=True) for name in ("hidden", "output")]
    design = torch.tensor(np.r_[state["v_hidden"].ravel(), state["v_output"]])

    def appraise(embedding: torch.Tensor) -> tuple[float, torch.Tensor]:
        hidden, output = weights
        value = torch.relu(hidden[:, :-1] @ embedding + hidden[:, -1]) @ output
        gradients = torch.autograd.grad(value, weights)
        return float(value.detach().sigmoid()), torch.cat([each.ravel() for each in gradients])

    replies: Replies = [[], []]
    reached = [torch.zeros(0)] * 2
    for _ in range(steps):
        writing = [arm for arm, x in enumerate(replies) if not (x and x[-1] in frozen.ends)]
        if not writing:
            break
        chances = {arm: _probabilities(frozen, prompt + replies[arm]) for arm in writing}
        tokens = np.unique([np.argsort(-each)[: settings.candidates] for each in chances.values()])
        for arm in writing:
            texts = _embed_afresh(frozen, reward.embedder.covered, prompt + replies[arm], tokens)
            values, gradients = zip(*map(appraise, texts), strict=True)
            scores = chances[arm][tokens] + settings.omega * np.array(values)
            if arm:
                bonus = [float(((g - reached[0]) ** 2 / design).sum().sqrt()) for g in gradients]
                scores += settings.omega * settings.bonus_weight * np.array(bonus)
                if 0 in writing:
                    scores[tokens == replies[0][-1]] = -math.inf
            replies[arm].append(int(tokens[scores.argmax()]))
            reached[arm] = gradients[int(scores.argmax())]
        design += (reached[0] - reached[1]) ** 2
    return replies


@torch.no_grad()
def _probabilities(frozen: FrozenModel, tokens: list[int]) -> Floats:
    logits = frozen.model(torch.tensor([tokens], device=frozen.model.device)).logits
    return np.asarray(logits[0, -1].double().softmax(dim=-1).cpu())


@torch.no_grad()
def _embed_afresh(
    frozen: FrozenModel, covered: Callable[[list[int]], int], prefix: list[int], tokens: Any
) -> torch.Tensor:
    rows = torch.tensor([[*prefix, token] for token in tokens], device=frozen.model.device)
    states = frozen.model.base_model(rows)[0][:, -covered(prefix) - 1 :].float().cpu()
    states[np.isin(tokens, frozen.ends), -1] = 0
    return torch.nn.functional.normalize(states.sum(dim=1), dim=-1)
