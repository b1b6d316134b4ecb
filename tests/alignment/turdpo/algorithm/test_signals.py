from math import log

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from postprint import InputError, PostprintWarning
from postprint.alignment.turdpo import Calibrator, ReasoningGraph, Step, turdpo_loss
from postprint.alignment.turdpo.algorithm.calibration import (
    calibration_error,
    fit_reward,
    pair_offsets,
    pair_weights,
)
from postprint.alignment.turdpo.algorithm.signals import measure, topology_score
from postprint.alignment.turdpo.api.calibrator import check_agreement
from postprint.alignment.turdpo.options import LossOptions

SOUND = Step("", 0.95)
CHAIN = [(-1, 0), (0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("steps", "edges", "score"),
    [
        ([SOUND] * 4, CHAIN, 1),
        ([SOUND] * 4, [*CHAIN, (2, 0)], 1 - 0.5 * 3 / 4),
        ([SOUND] * 4, [(-1, 0), (0, 1), (0, 2), (2, 3)], 3 / 4 - 0.3 / 4),
        ([SOUND] * 3 + [Step("", 0.05, contradicted=True)], CHAIN, 1 - 0.4 / 4),
        ([SOUND] * 4, CHAIN[1:], 0),
    ],
    ids=["chain", "cycle", "unused", "false", "unrooted"],
)
def test_topology_follows_the_formula(steps, edges, score):
    assert topology_score(ReasoningGraph(steps, edges)) == pytest.approx(score)


def entropy(p):
    return -p * log(p) - (1 - p) * log(1 - p)


def test_identical_graphs_have_no_epistemic_uncertainty():
    steps = [Step("", 0.9, operands=3), Step("", 0.5, operands=1, unsourced=[9])]
    found = measure("4 and 5", "4", [ReasoningGraph(steps, CHAIN[:2])] * 3)
    aleatoric = (entropy(0.88) + entropy(0.5)) / 2
    assert found.signals() == pytest.approx((0.4 * 0.7 + 0.4 / 2 - 0.2 / 4, 1, aleatoric / 2))
    assert found.signals(task_score=1)[0] == pytest.approx(0.4 * 0.7 + 0.4 - 0.2 / 4)


def test_disagreeing_graphs_add_their_variance_and_divergence():
    graphs = [ReasoningGraph([SOUND] * 2, edges) for edges in (CHAIN[:2], [(-1, 1)])]
    epistemic = np.var([1, 0.5 - 0.15]) + log(2)  # the edges are disjoint
    assert measure("", "", graphs).uncertainty == pytest.approx((epistemic + entropy(0.9275)) / 2)


def test_a_graph_is_checked():
    with pytest.raises(InputError, match=r"edge \[0, 4\]"):
        ReasoningGraph([SOUND], [(0, 4)])
    with pytest.raises(InputError, match="probability"):
        Step("", float("nan"))


def test_loss_and_gradient_match_numpy():
    chosen, rejected, offset, weight = np.random.default_rng(0).uniform(0, 3, size=(4, 7))
    tensors = [torch.tensor(x, requires_grad=True) for x in (chosen, rejected, offset, weight)]
    loss = turdpo_loss(*tensors, beta=0.3)
    loss.backward()
    margin = 0.3 * (chosen - rejected) + offset
    assert loss.item() == pytest.approx(np.mean(weight * np.log1p(np.exp(-margin))))
    np.testing.assert_allclose(tensors[0].grad, -0.3 * weight * expit(-margin) / 7)
    np.testing.assert_allclose(tensors[1].grad, 0.3 * weight * expit(-margin) / 7)
    with pytest.raises(InputError, match="shapes"):
        turdpo_loss(*tensors[:3], tensors[3][:, None], beta=0.3)


@pytest.mark.parametrize(("shaping", "sign"), [("target", -1), ("paper", 1)])
def test_a_tabular_policy_learns_the_label_reward_less_the_signed_shaping(shaping, sign):
    generator = np.random.default_rng(1)
    labels, signals = generator.normal(size=4), generator.uniform(size=(4, 3))
    pairs = np.array([(i, j) for i in range(4) for j in range(4) if i != j])
    offset = torch.tensor(
        pair_offsets(signals[pairs], Calibrator(), LossOptions(gamma=2, shaping=shaping))
    )
    frequency = torch.tensor(expit(labels[pairs[:, 0]] - labels[pairs[:, 1]]))
    policy = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    for _ in range(400):
        loss = turdpo_loss(*policy[pairs].unbind(1), offset, frequency, beta=0.5)
        policy.data -= 40 * torch.autograd.grad(loss, policy)[0]
    expected = labels - sign * 2 * (signals @ [0.6, 0.4, -0.5])
    np.testing.assert_allclose(0.5 * policy.detach(), expected - expected.mean(), atol=1e-5)


def test_weights_are_clipped():
    signals = np.zeros((3, 2, 3))
    signals[..., 2] = [[0, 0.2], [0.4, 0.6], [50, 50]]
    np.testing.assert_allclose(pair_weights(signals, LossOptions()), [1, 0.8, 0.05])


def test_slopes_are_those_of_penalized_logistic_regression():
    generator = np.random.default_rng(2)
    signals, weights = generator.normal(size=(300, 2, 3)) * [0.1, 3, 0], generator.uniform(size=300)
    signals[:, 0, :2] += [0.05, 1]
    found = fit_reward(signals, weights, LossOptions())
    gaps = (signals[:, 0] - signals[:, 1])[:, :2] / signals[..., :2].std(axis=(0, 1)) * [0.6, 0.4]
    oracle = LogisticRegression(fit_intercept=False, tol=1e-10)
    oracle.fit(np.r_[gaps, -gaps], np.repeat([1, 0], 300), sample_weight=np.tile(weights / 2, 2))
    np.testing.assert_allclose([found.sem_slope, found.topo_slope], oracle.coef_[0], rtol=1e-4)

    backward = fit_reward(signals[:, ::-1], weights, LossOptions())
    assert (backward.sem_slope, backward.topo_slope) == (0, 0)


def test_signals_that_carry_nothing_are_called_out():
    constant = np.full((9, 2, 3), 0.1)
    found = fit_reward(constant, np.ones(9), LossOptions())
    assert (found.sem_slope, found.topo_slope) == (0, 0)
    with pytest.warns(PostprintWarning, match="plain DPO"):
        assert check_agreement(constant) == 0.5
    with pytest.warns(PostprintWarning, match="weak_signals"):
        check_agreement(np.random.default_rng(0).normal(size=(2000, 2, 3)))


def test_calibration_error_is_the_weighted_gap_of_each_bin():
    margins = np.array([log(3)] * 3 + [-log(3)] + [log(19), -log(19)])  # 3/4 at 0.75, 1/2 at 0.95
    assert calibration_error(margins) == pytest.approx(2 / 6 * 0.45)
