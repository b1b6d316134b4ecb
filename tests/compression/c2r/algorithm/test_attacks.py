import copy

import pytest
import torch
import torch.nn.functional as F

from postprint import InputError
from postprint.compression import c2r
from postprint.compression.c2r.algorithm.attacks import attack
from postprint.compression.c2r.algorithm.line_search import WarmStarts
from postprint.compression.c2r.options import DEFAULT_ATTACKS

EPS = 0.06


def losses(model, x, y):
    return F.cross_entropy(model(x), y, reduction="none").detach()


def accuracy(model, x, y):
    return (model(x).argmax(dim=1) == y).float().mean().item()


@pytest.mark.parametrize("seed", range(3))
def test_the_score_of_a_linear_model_has_its_closed_form(seed):
    torch.manual_seed(seed)
    model, x, y = torch.nn.Linear(12, 2), 0.2 + 0.6 * torch.rand(40, 12), torch.randint(2, (40,))
    model.weight.data *= 10
    lead = (model(x)[:, 0] - model(x)[:, 1]) * (1 - 2 * y)
    expected = (1 - lead + EPS * (model.weight[0] - model.weight[1]).abs().sum()).clamp(min=0)
    torch.testing.assert_close(c2r.perturbation_score(model, x, y, EPS), expected.detach())
    assert model.training
    assert model.weight.requires_grad
    assert model.weight.grad is None


def test_line_search_never_lowers_the_loss(trained):
    model, x, y = trained
    delta = (x + EPS * torch.empty_like(x).uniform_(-1, 1)).clamp(0, 1) - x
    first = losses(model, x + delta, y)
    for _ in range(3):
        before = losses(model, x + delta, y)
        delta = c2r.line_search_pgd(model, x, y, EPS, delta)
        assert (losses(model, x + delta, y) >= before - 1e-5).all()
        assert delta.abs().max() <= EPS + 1e-6
    assert losses(model, x + delta, y).mean() > 1.5 * first.mean()


def test_a_perturbation_is_reused_unless_its_loss_has_fallen(trained):
    model, x, y = trained
    cached = losses(model, x, y) + torch.tensor([-0.1, 0.1]).repeat(len(x) // 2)
    delta = c2r.line_search_pgd(model, x, y, EPS, torch.zeros_like(x), cached_loss=cached)
    assert not delta[::2].any()
    torch.testing.assert_close(delta[1::2], c2r.line_search_pgd(model, x, y, EPS)[1::2])


def test_warm_starts_follow_their_samples(trained):
    model, x, y = trained
    starts = WarmStarts(EPS)
    first = starts.attack(model, x[:4], y[:4], [0, 1, 2, 3]).delta
    surer = copy.deepcopy(model)
    surer.head.bias.data[y[2]] -= 1  # raises the loss of that sample
    assert first[2].any()
    torch.testing.assert_close(starts.attack(surer, x[2:3], y[2:3], [2]).delta[0], first[2])


@pytest.mark.parametrize("name", DEFAULT_ATTACKS)
def test_attacks_stay_in_the_ball_and_raise_the_loss(name, trained):
    model, x, y = trained[0], trained[1][:40], trained[2][:40]
    attacked = attack(name, model, x, y, EPS)
    assert (attacked - x).abs().max() <= EPS + 1e-6
    assert 0 <= attacked.min() <= attacked.max() <= 1
    assert losses(model, attacked, y).mean() > 1.2 * losses(model, x, y).mean()


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_autoattack_finds_what_a_linear_model_allows(classes, monkeypatch):
    import pyautoattack

    class Brief(pyautoattack.AutoAttack):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.apgd.n_iter = self.apgd_targeted.n_iter = self.fab.n_iter = 10
            self.square.n_queries = 10

    monkeypatch.setattr(pyautoattack, "AutoAttack", Brief)
    layer = torch.nn.Linear(64, classes)
    model, x = torch.nn.Sequential(torch.nn.Flatten(), layer), 0.1 + 0.8 * torch.rand(20, 1, 8, 8)
    layer.bias.data = -layer.weight.data.sum(dim=1) / 2
    top, y = model(x).max(dim=1)
    reach = 0.02 * (layer.weight[y, None] - layer.weight).abs().sum(dim=2)
    is_robust = (top[:, None] - model(x) >= reach).all(dim=1)
    attacked = attack("autoattack", model, x, y, 0.02)
    assert 0 < is_robust.sum() < len(x)
    assert torch.equal(model(attacked).argmax(dim=1) == y, is_robust)
    assert (attacked - x).abs().max() <= 0.02 + 1e-6


def test_fgsm_equals_torchattacks(trained):
    torchattacks = pytest.importorskip("torchattacks")
    model, x, y = copy.deepcopy(trained[0]).double(), trained[1].double(), trained[2]
    expected = torchattacks.FGSM(model, eps=EPS)(x, y)
    torch.testing.assert_close(attack("fgsm", model, x, y, EPS), expected)


@pytest.mark.parametrize(
    ("name", "peer"), [("pgd", "PGD"), ("vmi", "VMIFGSM"), ("jitter", "Jitter")]
)
def test_attacks_come_within_two_points_of_torchattacks(name, peer, trained):
    torchattacks = pytest.importorskip("torchattacks")
    model, x, y = trained
    ours = accuracy(model, attack(name, model, x, y, EPS), y)
    torch.manual_seed(0)
    theirs = accuracy(model, getattr(torchattacks, peer)(model, eps=EPS, alpha=EPS / 4)(x, y), y)
    assert ours == pytest.approx(theirs, abs=0.02)
    assert 0.1 < ours < accuracy(model, x, y) - 0.1


def test_bad_batches_are_refused(trained):
    model, x, y = trained
    with pytest.raises(InputError, match="already normalized"):
        c2r.perturbation_score(model, x - 0.5, y, EPS)
    with pytest.raises(InputError, match="8/255"):
        c2r.line_search_pgd(model, x, y, 8)
    with pytest.raises(InputError, match="a class number for each row"):
        c2r.line_search_pgd(model, x, y[:3], EPS)
    with pytest.raises(InputError, match="delta: expected shape"):
        c2r.line_search_pgd(model, x, y, EPS, x[:3])
