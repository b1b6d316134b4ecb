import dataclasses

import pytest
import scipy.linalg
import torch
from torch import nn

from postprint.compression.sharpq.algorithm.fisher_subspace import FisherSubspace, Subspace
from postprint.compression.sharpq.algorithm.losses import FimaQ, Problem
from postprint.compression.sharpq.algorithm.tracing.activation_cache import ActivationCache
from postprint.compression.sharpq.algorithm.tracing.batches import Batch
from postprint.compression.sharpq.algorithm.tracing.outputs import probe_direction, read_prediction


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def problem_with(remainder, targets):
    cache = ActivationCache()
    return Problem(
        module=nn.Identity(),
        original=nn.Identity(),
        batches=[Batch((targets,), {})],
        inputs=[],
        float_inputs=[],
        targets=[cache.keep(targets)],
        channel_axis=-1,
        remainder=lambda _, output: remainder(output),
        frozen=set(),
        cache=cache,
    )


def test_probes_converge_to_the_fisher_matrix():
    network = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    network[2].weight.data *= 12
    point = torch.randn(4)
    jacobian = torch.autograd.functional.jacobian(lambda x: network(x) / 2, point)
    p = (network(point) / 2).softmax(0).detach()
    fisher = jacobian.T @ (p.diag() - p.outer(p)) @ jacobian

    copies = point.repeat(40_000, 1).requires_grad_()
    prediction = read_prediction(network(copies))
    prediction.values.backward(probe_direction(prediction, torch.Generator().manual_seed(0)))
    estimate = copies.grad.T @ copies.grad / len(copies) / 2**2
    assert (estimate - fisher).norm() < 0.02 * fisher.norm()


def test_at_full_rank_the_metric_is_the_dense_quadratic_form():
    root, positions, error = torch.randn(5, 5), torch.rand(3), torch.randn(2, 3, 5)
    channels = root @ root.T
    dense = torch.kron(
        (positions + 0.1 * positions.mean()).diag() + 0.3,
        channels + 0.1 * channels.diag().mean() * torch.eye(5),
    )
    slope = Subspace.fit(channels, positions, 0.3, rank=5, floor=0.1).slope(0, error)
    torch.testing.assert_close(slope.flatten(1), error.flatten(1) @ dense, atol=1e-4, rtol=1e-4)


def test_at_half_power_the_metric_is_the_square_root_of_the_dense_one():
    factor, error = torch.randn(5, 5), torch.randn(2, 3, 5)
    channels, positions = factor @ factor.T + torch.eye(5), torch.tensor([81.0, 9.0, 1.0])
    root = torch.tensor(scipy.linalg.sqrtm(channels.double().numpy())).float()
    weights = 7 * torch.tensor([9.0, 3.0, 1.0]) + 0.1 * positions.mean()
    expected = weights[:, None] * error @ (root * channels.trace() / root.trace())
    metric = Subspace.fit(channels, positions, 0.0, rank=5, floor=0.0, power=0.5)
    torch.testing.assert_close(metric.slope(0, error), expected, atol=1e-2, rtol=1e-4)


def test_the_loss_weighs_what_the_rest_of_the_model_reads():
    targets = torch.randn(64, 3, 6)
    problem = problem_with(lambda x: x[:, 0, :2], targets)
    objective = FisherSubspace(problem, torch.Generator().manual_seed(0), rank=2, steps=200)
    objective.refresh(lambda _: targets + torch.randn_like(targets))

    def loss(position, channel):
        error = torch.zeros_like(targets)
        error[:, position, channel] = 1
        return (objective.slope(0, error) * error).sum()

    assert loss(0, 0) > 10 * max(loss(0, 4), loss(2, 0)) > 100 * loss(2, 4) > 0


def test_probes_are_limited_by_the_steps_however_many_samples_there_are():
    targets, probed = torch.randn(32, 1, 6), []
    problem = problem_with(lambda x: x[:, 0], targets)
    many = dataclasses.replace(problem, batches=problem.batches * 50, targets=problem.targets * 50)
    objective = FisherSubspace(many, torch.Generator(), rank=2, steps=128)
    objective.refresh(lambda index: probed.append(index) or targets + 1)
    assert probed == [0, 1, 2]


def test_fimaq_follows_its_formula():
    head, targets = nn.Linear(6, 3).requires_grad_(False), 20 * torch.randn(10, 6)
    objective = FimaQ(problem_with(head, targets), torch.Generator())
    gradients, deltas = [], []
    for _ in range(2):
        output = (targets + 5 * torch.randn(10, 6)).requires_grad_()
        objective.refresh(lambda _, output=output: output.detach())
        own, truth = ((head(each) / 20).log_softmax(1) for each in (output, targets))
        nn.functional.kl_div(own, truth, log_target=True, reduction="sum").backward()
        gradients.append(output.grad.abs().mean(0))
        deltas.append((output - targets).detach().abs().mean(0))
    gamma, delta = torch.stack(gradients), torch.stack(deltas)

    def terms(error):
        projected = error.abs() @ gamma.T
        low_rank = (projected @ torch.linalg.inv(delta @ delta.T) * projected).sum(1).mean()
        return torch.stack([low_rank, (error**2 * gamma.mean(0)).mean()])

    error = torch.randn(10, 6, requires_grad=True)
    (terms(error) / terms(output.detach() - targets)).sum().backward()
    slope = objective.slope(0, error.detach()[:, None])[:, 0]
    torch.testing.assert_close(2 * slope, error.grad, atol=1e-6, rtol=1e-3)
