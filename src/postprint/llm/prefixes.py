"""Read the start that prompts share only once. On a CPU, that is most of a reply's cost."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

_FEWEST_TOKENS = 64
# These take positions from the attention mask, so padding may stand in the middle of a prompt.
_MODEL_TYPES = ("llama", "qwen2", "qwen3")
# Under the others, how a position is encoded depends on the length of the whole prompt.
_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


class SharedPrefix:
    """The attention cache of the last batch's common start, which the next batch builds on."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._usable = (
            model.config.model_type in _MODEL_TYPES
            and (model.config.rope_parameters or {}).get("rope_type", "default") in _ROPE_TYPES
            and model.generation_config.cache_implementation is None  # or `generate` refuses ours
        )
        self._last: tuple[list[int], Any] = ([], None)

    def read(self, prompts: Sequence[list[int]]) -> tuple[int, Any]:
        """Return how many tokens of each prompt are read, and their cache; or 0 and `None`."""
        # The last token is left to `generate`, which needs its scores.
        length = _common_length([prompt[:-1] for prompt in prompts])
        if not self._usable or length < _FEWEST_TOKENS:
            return 0, None
        tokens, (known, cache) = prompts[0][:length], self._last
        kept = _common_length([tokens, known])
        cache = copy.deepcopy(cache if kept else None)
        if cache is not None and kept < len(known):
            cache.crop(kept - len(known))
        if kept < length:
            rest = torch.tensor([tokens[kept:]], device=self._model.device)
            output = self._model(rest, cache=cache, use_cache=True, logits_to_keep=1)
            cache = output.cache
        if any(type(layer) is not DynamicLayer for layer in cache.layers):
            self._usable = False  # a sliding window would count the padding
            return 0, None
        self._last = (tokens, copy.deepcopy(cache))
        cache.batch_repeat_interleave(len(prompts))
        return length, cache


def _common_length(rows: Sequence[list[int]]) -> int:
    columns = enumerate(zip(*rows, strict=False))
    return next((at for at, column in columns if len(set(column)) > 1), min(map(len, rows)))
