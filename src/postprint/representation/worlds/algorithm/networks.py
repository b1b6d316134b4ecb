"""The two decoders: our small one, and the paper's Qwen2."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from postprint.models.modes import seeded
from ..options import Shape
from .tokenization import Format, Rows

_EMBEDDING_DEVIATION = 0.02
_PAPER_DEVIATION = 0.1


class Decoder(nn.Module):
    """What both have: an embedding, a residual stream, and a head over the possible answers."""

    embedding: nn.Embedding
    norm: nn.Module
    head: nn.Linear

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.head.weight.device

    def streams(self, tokens: Tensor) -> list[Tensor]:
        """Return the stream before the first block and after each, `(n, length, width)`."""
        raise NotImplementedError

    def forward(self, tokens: Tensor, rows: Tensor, places: Tensor) -> Tensor:
        """Return the logits of the token after each of these places, in these rows."""
        logits: Tensor = self.head(self.norm(self.streams(tokens)[-1][rows, places]))
        return logits

    def loss(self, batch: Rows) -> Tensor:
        """Return the mean cross-entropy of the tokens that are not given."""
        places = np.arange(1, batch.tokens.shape[1])
        rows, places = np.nonzero(
            (places >= batch.given[:, None]) & (places < batch.lengths[:, None])
        )
        arrays = batch.tokens[:, :-1], rows, places, batch.tokens[rows, places + 1]
        *inputs, targets = (torch.as_tensor(each, device=self.device) for each in arrays)
        return functional.cross_entropy(self(*inputs), targets)


class Block(nn.Module):
    """Pre-norm attention and a SiLU layer."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(shape.width)
        self.queries = nn.Linear(shape.width, shape.width)
        self.memory = nn.Linear(shape.width, 2 * shape.width, bias=False)
        self.output = nn.Linear(shape.width, shape.width, bias=False)
        self.feed_norm = nn.LayerNorm(shape.width)
        self.up = nn.Linear(shape.width, shape.hidden)
        self.down = nn.Linear(shape.hidden, shape.width, bias=False)

    def forward(self, stream: Tensor) -> Tensor:
        """Return the stream after this block, for padded rows."""
        normed = self.attention_norm(stream)
        parts = self.queries(normed), *self.memory(normed).chunk(2, dim=-1)
        queries, keys, values = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in parts)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.absorb(stream, mixed.transpose(1, 2).flatten(2))

    def absorb(self, stream: Tensor, mixed: Tensor) -> Tensor:
        """Add what attention found to the stream, and then the SiLU layer's output."""
        stream = stream + self.output(mixed)
        return torch.add(stream, self.down(functional.silu(self.up(self.feed_norm(stream)))))


class Small(Decoder):
    """A few narrow blocks with learned positions."""

    def __init__(self, shape: Shape, format: Format) -> None:
        super().__init__()
        self.embedding = nn.Embedding(format.size, shape.width)
        self.positions = nn.Embedding(format.longest, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)
        self.head = nn.Linear(shape.width, format.outputs)
        nn.init.normal_(self.embedding.weight, std=_EMBEDDING_DEVIATION)
        nn.init.normal_(self.positions.weight, std=0.1)

    def streams(self, tokens: Tensor) -> list[Tensor]:
        """Return the stream before the first block and after each."""
        streams = [self.embedding(tokens) + self.positions.weight[: tokens.shape[1]]]
        for block in self.blocks:
            streams.append(block(streams[-1]))
        return streams

    def loss(self, batch: Rows) -> Tensor:
        """Return the same loss as any decoder, on the CPU with about half of the arithmetic.

        The rows lie end to end without padding, and the last block computes only keys and values
        for tokens that predict nothing.
        """
        if self.device.type != "cpu":
            return super().loss(batch)
        from .attention import attend

        rows, places = np.nonzero(np.arange(1, batch.tokens.shape[1]) < batch.lengths[:, None])
        last = np.arange(len(rows))
        first, scored = last - places, np.flatnonzero(places + 1 >= batch.given[rows])
        stream = self.embedding.weight.index_select(0, torch.from_numpy(batch.tokens[rows, places]))
        stream = stream + self.positions.weight.index_select(0, torch.from_numpy(places))
        for depth, block in enumerate(self.blocks, start=1):
            assert isinstance(block, Block)
            normed = block.attention_norm(stream)
            memory = block.memory(normed)
            if depth == len(self.blocks):
                kept, first, last = torch.from_numpy(scored), first[scored], scored
                stream, normed = stream.index_select(0, kept), normed.index_select(0, kept)
            stream = block.absorb(stream, attend(block.queries(normed), memory, first, last))
        targets = torch.from_numpy(batch.tokens[rows[scored], places[scored] + 1])
        return functional.cross_entropy(self.head(self.norm(stream)), targets)


class Paper(Decoder):
    """Qwen2, as transformers builds it."""

    def __init__(self, shape: Shape, format: Format) -> None:
        from transformers import Qwen2Config, Qwen2Model

        super().__init__()
        configuration = Qwen2Config(
            vocab_size=format.size,
            hidden_size=shape.width,
            intermediate_size=shape.hidden,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            num_key_value_heads=shape.heads,
            max_position_embeddings=256,
            initializer_range=_PAPER_DEVIATION,
            use_cache=False,
        )
        self.body = Qwen2Model(configuration)
        # Taken out of the body, whose last hidden state is then the stream itself.
        self.embedding, self.norm = self.body.embed_tokens, self.body.norm
        self.body.add_module("embed_tokens", None)
        self.body.add_module("norm", nn.Identity())
        self.head = nn.Linear(shape.width, format.outputs, bias=False)
        nn.init.normal_(self.head.weight, std=_PAPER_DEVIATION)

    def streams(self, tokens: Tensor) -> list[Tensor]:
        """Return the stream before the first block and after each."""
        found = self.body(inputs_embeds=self.embedding(tokens), output_hidden_states=True)
        return list(found.hidden_states)


def build(size: str, shape: Shape, format: Format, seed: int) -> Decoder:
    """Return an untrained network on the CPU, leaving torch's own random state alone."""
    with seeded(seed):
        return Small(shape, format) if size == "small" else Paper(shape, format)
