import pytest
import torch
from torch import nn

from postprint import InputError
from postprint.compression.sharpq.algorithm.tracing import activation_cache
from postprint.compression.sharpq.algorithm.tracing.activation_cache import Replay, call
from postprint.compression.sharpq.algorithm.tracing.batches import (
    Batch,
    gather,
    read_batches,
    split,
)
from postprint.compression.sharpq.algorithm.tracing.blocks import find_blocks, trace
from postprint.compression.sharpq.files.activation_spill import disk_spill


class Tangled(nn.Module):
    """A long skip, a route through argmax, a layer that runs twice and one that never does."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d, self.twice, self.unused = (
            nn.Linear(4, 4) for _ in range(6)
        )

    def forward(self, x):
        a = self.a(x).relu_()
        b = self.b(a)
        c = self.c(self.twice(self.twice(b)))
        return self.d(c + a) + torch.eye(4)[b.argmax(1)]


def blocks_of(model, inputs, patterns=None):
    sample = Batch((inputs[:1],), {})
    model.requires_grad_(False)
    return find_blocks(model, sample, trace(model, sample, place="data"), patterns)


def test_a_resnet_divides_into_its_stem_its_residual_units_and_its_head():
    from postprint.compression.sharpq.claims.subjects import build

    blocks = blocks_of(build("resnet").eval(), torch.randn(1, 1, 28, 28))
    units = [f"resnet.encoder.stages.{i}.layers.{j}" for i in (0, 1) for j in (0, 1)]
    assert [block.name for block in blocks] == ["resnet.embedder", *units, "classifier"]
    assert [block.last_reader for block in blocks] == [1, 2, 3, 4, 5, 6]
    assert [block.channel_axis for block in blocks] == [1, 1, 1, 1, 1, -1]


def test_blocks_can_be_named(cnn, pictures):
    assert [each.name for each in blocks_of(cnn, pictures)] == ["0", "3", "4", "6"]
    names = [each.name for each in blocks_of(cnn, pictures, ["4*"])]
    assert names == ["0", "3.first", "3.second", "4", "6"]
    with pytest.raises(InputError, match='"twice" is called 2 times'):
        blocks_of(Tangled(), torch.randn(1, 4), ["twice"])


@pytest.mark.parametrize("memory", [0, 2**20])
def test_replay_gives_the_models_own_output_from_every_block(memory, monkeypatch, cache):
    monkeypatch.setattr(activation_cache, "MEMORY_BYTES", memory)
    if not memory:  # what a killed run left
        (cache / "sharpq" / "activations-old").mkdir(parents=True)
        (cache / "sharpq" / "activations-old" / "0.npy").touch()
    torch.manual_seed(0)
    model, inputs = Tangled(), torch.randn(9, 4)
    blocks, expected = blocks_of(model, inputs), model(inputs)
    assert {each.name: each.last_reader for each in blocks} == {"a": 3, "b": 4, "c": 3, "d": 4}
    with disk_spill() as spill:
        kept = activation_cache.ActivationCache(spill)
        replay = Replay(model, [Batch((inputs,), {})], kept)
        for block in blocks:
            module = model.get_submodule(block.name)
            replay.finish(block, [kept.keep(call(module, x)) for x in replay.inputs_of(block)])
            nn.init.zeros_(module.weight)  # so that running it again would show
            assert torch.equal(replay.run(model, 0), expected)
        assert len(list(cache.rglob("*.npy"))) == (0 if memory else 2)  # those of b and d
    assert not list(cache.rglob("*.npy"))


def test_batches_are_regrouped_by_shape_with_their_labels():
    items = [
        (torch.full((2, length), float(length)), torch.full((2,), length)) for length in (3, 5)
    ]
    batches = gather(list(split(read_batches(items * 3, nn.ReLU(), place="data"), 1)), 4)
    assert [tuple(batch.args[0].shape) for batch in batches] == [(4, 3), (2, 3), (4, 5), (2, 5)]
    assert all(torch.equal(batch.args[0][:, 0].long(), batch.labels) for batch in batches)


def test_a_second_argument_that_the_model_needs_is_no_label():
    item = torch.zeros(2, 3), torch.zeros(2, dtype=torch.long)
    (batch,) = read_batches([item], nn.Bilinear(3, 1, 2), place="data")
    assert (len(batch.args), batch.labels) == (2, None)
