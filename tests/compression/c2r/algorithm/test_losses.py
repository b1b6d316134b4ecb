import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from postprint import InputError
from postprint.compression import c2r
from postprint.compression.c2r.algorithm.networks import ConvNet, embed
from postprint.compression.c2r.algorithm.objectives import fit_ridge, mismatch
from postprint.compression.c2r.algorithm.pool import guard_loss
from postprint.compression.c2r.algorithm.training import shift_randomly


def by_double_loop(clean, adversarial, labels, anchors, queued=()):
    samples = list(zip([*clean, *adversarial], labels.tolist() * 2, strict=True))
    total = 0
    for anchor in anchors:
        vector, label = samples[anchor]
        others = samples[:anchor] + samples[anchor + 1 :]
        others += [each for each in queued if each[1] != label]
        weights = [math.exp(F.cosine_similarity(vector, x, dim=0) / 0.1) for x, _ in others]
        own = [weight for weight, (_, y) in zip(weights, others, strict=True) if y == label]
        total -= sum(math.log(weight / sum(weights)) for weight in own) / len(own)
    return total / len(anchors)


@pytest.mark.parametrize("seed", range(3))
def test_the_contrastive_loss_equals_a_double_loop(seed):
    torch.manual_seed(seed)
    loss, labels, scores = c2r.ContrastiveRobustnessLoss(), torch.randint(4, (9,)), torch.rand(9)
    first, second = torch.randn(2, 2, 9, 5)
    assert loss(*first, labels).item() == pytest.approx(
        by_double_loop(*first, labels, range(9)), rel=1e-4
    )
    hardest = sorted(range(9), key=lambda row: -scores[row])[:5]
    queued = list(zip(first[1], labels.tolist(), strict=True))
    assert loss(*second, labels, scores).item() == pytest.approx(
        by_double_loop(*second, labels, hardest, queued), rel=1e-4
    )


def test_the_queue_offers_its_most_similar_negative():
    loss, stored = c2r.ContrastiveRobustnessLoss(negatives=1), torch.randn(30, 100)
    loss(stored, stored, torch.ones(30).long())
    batch = stored[7] + 0.1 * torch.randn(2, 1, 100)
    expected = by_double_loop(*batch, torch.tensor([0]), [0], [(stored[7], 1)])
    assert loss.eval()(*batch, torch.tensor([0])).item() == pytest.approx(expected, rel=1e-4)
    assert list(loss.queues) == [1]


def test_queues_stay_balanced_at_a_hundred_to_one():
    loss, labels = c2r.ContrastiveRobustnessLoss(queue_size=8), (torch.arange(101) == 0).long()
    for _ in range(10):
        embeddings = torch.randn(101, 4)
        loss(embeddings, embeddings, labels)
    assert [len(queue) for queue in loss.queues.values()] == [8, 8]
    torch.testing.assert_close(loss.queues[0], F.normalize(embeddings[-8:]))


def test_the_contrastive_loss_reaches_the_pixels(trained):
    model, x, y = trained[0], trained[1][:20].clone().requires_grad_(), trained[2][:20]
    attacked = x + c2r.line_search_pgd(model, x, y, 0.06)
    loss = c2r.ContrastiveRobustnessLoss()(embed(model, x)[0], embed(model, attacked)[0], y)
    assert (torch.autograd.grad(loss, x)[0].flatten(1).abs().sum(dim=1) > 0).all()


def test_the_contrastive_loss_refuses_bad_input():
    with pytest.raises(InputError, match="temperature"):
        c2r.ContrastiveRobustnessLoss(0)
    with pytest.raises(InputError, match="expected shapes"):
        c2r.ContrastiveRobustnessLoss()(torch.ones(3, 2), torch.ones(4, 2), torch.ones(3))


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_ridge_matches_least_squares_in_either_dimension(shape):
    rows, labels = torch.randn(shape), torch.arange(shape[0]) % 3
    x = rows.double().numpy()
    prior = np.sqrt(0.1 * np.trace(x.T @ x) / shape[1]) * np.eye(shape[1])
    targets = np.vstack([np.eye(3)[labels] - 1 / 3, np.zeros((shape[1], 3))])
    expected = np.linalg.lstsq(np.vstack([x, prior]), targets)[0]
    np.testing.assert_allclose(fit_ridge(rows, labels, 3), expected, atol=1e-5)


def test_mismatch_is_relative_to_the_spread_of_the_classes():
    own, means = torch.tensor([[0.0], [2], [4], [10]]), torch.tensor([[0.0], [4]])
    assert mismatch(own, means).item() == pytest.approx((1 + 9) / 2 / 8)


def test_guard_penalizes_curvature_and_can_be_trained_on():
    model, x, y = ConvNet((16, 16, 1), 2, 2), torch.rand(4, 1, 16, 16), torch.arange(4) % 2
    loss = guard_loss(model, x, y)
    loss.backward()
    assert loss > F.cross_entropy(model(x), y)
    assert model.fuse
    assert model.gains.grad.abs().sum() > 0


@pytest.mark.parametrize("shape", [(16, 16, 1), (19, 21, 3)])
def test_the_fused_block_matches_torch(shape):
    model, found = ConvNet(shape, 3, 5), []
    torch.nn.init.normal_(model.gains)
    torch.nn.init.normal_(model.shifts)
    x = torch.rand(3, shape[2], *shape[:2], requires_grad=True)
    assert model.fuse
    for model.fuse in (True, False):
        logits = model(x)
        found.append([logits, *torch.autograd.grad(logits.sin().sum(), [x, *model.parameters()])])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_larger_images_get_more_blocks():
    depths = [len(ConvNet((side, side, 3), 2, 1).convolutions) for side in (15, 16, 63, 64, 128)]
    assert depths == [2, 3, 3, 4, 5]


def test_shifts_reach_a_sixteenth_of_the_side():
    x = torch.zeros(200, 1, 32, 16)
    x[:, 0, 10, 8] = 1
    places = shift_randomly(x, 1 / 16, np.random.default_rng(0)).nonzero()[:, 2:].tolist()
    assert set(map(tuple, places)) == {
        (row, column) for row in range(8, 13) for column in (7, 8, 9)
    }
