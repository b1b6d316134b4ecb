"""The neural reward's features: the unit-length mean embedding of a prompt with a partial reply."""

import abc
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from postprint.core.errors import InputError
from postprint.core.progress import showing_progress
from postprint.models.encoders import TextEncoder
from .language_model import FrozenModel

Vectors = NDArray[np.float32]
# A prompt with a reply so far, and the tokens that might come next.
Branching = tuple[list[int], Sequence[int]]

# In a long conversation, earlier turns would drown the reply.
WINDOW = 256
# A candidate that adds no text, as an end token does.
NOTHING = -1


class Embedder(abc.ABC):
    """Embeds texts that differ in their last token.

    Attributes:
        width: The length of each vector.
    """

    width: int
    pooling = "mean"

    def __init__(self, frozen: FrozenModel) -> None:
        self._frozen, self._silent = frozen, {*frozen.ends, NOTHING}
        openings = [frozen.render([{"role": "user", "content": text}]) for text in ("a", "?")]
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*openings, strict=False))
        self._preamble = [token for token, _ in shared]

    def embed(self, branchings: Sequence[Branching]) -> list[Vectors]:
        """Return a vector for each candidate of each branching."""
        vectors = self._embed([(self._unpadded(ids), list(new)) for ids, new in branchings])
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return np.split(vectors, np.cumsum([len(new) for _, new in branchings])[:-1])

    def covered(self, tokens: list[int]) -> int:
        """Return how many of these tokens count: the last, and not the chat template's opening."""
        tokens, opening = self._unpadded(tokens), self._unpadded(self._preamble)
        skipped = len(opening) if tokens[: len(opening)] == opening else 0
        return min(max(len(tokens) - skipped, 1), WINDOW)

    def _unpadded(self, tokens: list[int]) -> list[int]:
        padding = {self._frozen.tokenizer.pad_token_id, *self._frozen.ends}
        return list(itertools.dropwhile(padding.__contains__, tokens)) or tokens[-1:]

    @abc.abstractmethod
    def _embed(self, branchings: Sequence[Branching]) -> Vectors: ...


class EncoderEmbedder(Embedder):
    """Has a text encoder read each candidate's text."""

    def __init__(self, frozen: FrozenModel, name: str, pooling: str | None) -> None:
        super().__init__(frozen)
        self._encoder = TextEncoder(name, pooling=pooling, device=frozen.model.device)
        self.width, self.pooling = self._encoder.dimension, self._encoder.pooling

    def _embed(self, branchings: Sequence[Branching]) -> Vectors:
        texts = []
        for tokens, candidates in branchings:
            kept = tokens[-self.covered(tokens) :]
            texts += [
                self._frozen.decode(kept if v in self._silent else [*kept, v]) for v in candidates
            ]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        with showing_progress(False):
            return self._encoder.encode(places)[[places[text] for text in texts]]


class SelfEmbedder(Embedder):
    """Pools the frozen model's own last hidden states.

    All texts form one tree of tokens in one attention cache, under a mask that shows each token
    only its ancestors. A call reads the tokens that are new, in one pass, and drops the branches
    that were not asked for. So a step costs one token for each candidate.
    """

    def __init__(self, frozen: FrozenModel) -> None:
        super().__init__(frozen)
        self._reset()
        if not self._reads_trees():
            raise InputError(
                f"{frozen.name}: this architecture cannot be its own encoder. Name one with "
                "`encoder`, such as sentence-transformers/all-MiniLM-L6-v2."
            )

    def _reset(self) -> None:
        self._nodes: dict[tuple[int, int], int] = {}  # by parent and token, in the cache's order
        self._names = itertools.count()
        self._cache: Any = DynamicCache()
        self._states: list[torch.Tensor] = []

    @torch.inference_mode()
    def _embed(self, branchings: Sequence[Branching]) -> Vectors:
        try:
            return self._pool(branchings)
        except BaseException:  # an interrupt would leave the tree and the cache out of step
            self._reset()
            raise

    def _pool(self, branchings: Sequence[Branching]) -> Vectors:
        known = len(self._nodes)
        new: list[tuple[int, list[int]]] = []  # each token to read, with its line of descent

        def extend(line: list[int], token: int) -> None:
            key = (line[-1] if line else -1, token)
            is_new = key not in self._nodes
            line.append(self._nodes.setdefault(key, next(self._names)))
            if is_new:
                new.append((token, line.copy()))

        lines, pooled = [], []
        for tokens, candidates in branchings:
            trunk: list[int] = []
            for token in tokens:
                extend(trunk, token)
            first = len(tokens) - self.covered(tokens)
            for token in candidates:
                line = trunk.copy()
                if token not in self._silent:
                    extend(line, token)
                lines.append(line)
                pooled.append(line[first:])

        self._keep(set().union(*lines), known)
        places = {node: place for place, node in enumerate(self._nodes.values())}

        def mask(rows: list[list[int]]) -> torch.Tensor:
            shown = np.zeros((len(rows), len(places)), dtype=bool)
            for row, nodes in zip(shown, rows, strict=True):
                row[[places[node] for node in nodes]] = True
            return torch.from_numpy(shown).to(self._frozen.model.device)

        if new:
            tokens, descents = [token for token, _ in new], [line for _, line in new]
            self._read(tokens, [len(line) - 1 for line in descents], mask(descents))
        return np.asarray((mask(pooled).float() @ torch.cat(self._states)).cpu())

    def _keep(self, wanted: set[int], known: int) -> None:
        nodes = itertools.islice(self._nodes.values(), known)
        kept = [place for place, node in enumerate(nodes) if node in wanted]
        self._nodes = {key: node for key, node in self._nodes.items() if node in wanted}
        if len(kept) < known:
            self._states = [torch.cat(self._states)[kept]]
            index = torch.tensor(kept, dtype=torch.long)
            for layer in self._cache.layers:
                layer.keys, layer.values = layer.keys[:, :, index], layer.values[:, :, index]

    def _read(self, tokens: list[int], positions: list[int], shown: torch.Tensor) -> None:
        dtype = self._frozen.model.dtype
        additive = torch.zeros_like(shown, dtype=dtype).masked_fill(~shown, torch.finfo(dtype).min)
        output, self._cache = self._frozen.run(
            torch.tensor([tokens]),
            self._cache,
            attention_mask=additive[None, None],
            position_ids=torch.tensor([positions], device=shown.device),
            output_hidden_states=True,
        )
        self._states.append(output.hidden_states[-1][0].float().to(shown.device))

    @torch.inference_mode()
    def _reads_trees(self) -> bool:
        """Recurrent layers and some position encodings ignore the mask, or refuse it."""
        ends = {self._frozen.tokenizer.pad_token_id, *self._frozen.ends}
        first, second, *others = [token for token in range(len(ends) + 6) if token not in ends]
        trunk = [first, second]
        try:
            self.embed([([first], others[:1])])
            found = self.embed([(trunk, others)])[0][-1]
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError):
            return False
        output, _ = self._frozen.run(torch.tensor([trunk + others[-1:]]), output_hidden_states=True)
        plain = output.hidden_states[-1][0, -self.covered(trunk) - 1 :].float().sum(dim=0)
        self.width = len(found)
        tolerance = 1e-3 if self._frozen.model.dtype.itemsize >= 4 else 0.1
        return bool(np.linalg.norm(found - (plain / plain.norm()).cpu().numpy()) < tolerance)
