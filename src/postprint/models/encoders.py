"""Text encoders: one vector for each text, from a model on the hub or in a folder."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, UnavailableError, check_choice, warn
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.models.hub import load_model, load_tokenizer, quiet_transformers, read_settings

if TYPE_CHECKING:
    import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# Each pooling by the names that sentence-transformers has saved it under.
_POOLINGS = {
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "first": ("cls", "pooling_mode_cls_token"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
    "max": ("max", "pooling_mode_max_tokens"),
    "weighted": ("weightedmean", "pooling_mode_weightedmean_tokens"),
    "root": ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
}


class TextEncoder:
    """Embeds texts by pooling a transformer's last hidden states.

    Args:
        name: A name on the Hugging Face hub, or a folder written by `save_pretrained`.
        pooling: By default a sentence-transformers model's own, and `mean` for any other. Or the
            `first` or `last` token's state, the `max`, a mean `weighted` by position, or the sum
            over the `root` of the length.
        max_tokens: Longer texts are cut, with a warning. The model's own limit also applies.
        device: As `--device`.

    Attributes:
        dimension: The length of each vector.
        pooling: The one in use. Save it with whatever is learned from the vectors.

    Raises:
        InputError: The folder or the model is not a text encoder's.
        UnavailableError: The `hf` extra is missing, or the model cannot be downloaded.
    """

    def __init__(
        self,
        name: PathLike = MINILM,
        *,
        pooling: str | None = None,
        max_tokens: int = 512,
        device: "str | torch.device" = "auto",
    ) -> None:
        if pooling is not None:
            check_choice("pooling", pooling, _POOLINGS)
        check_count("max_tokens", max_tokens, least=3)
        model = load_model(name, device=device)
        if model.main_input_name != "input_ids":
            raise InputError(f"{name}: this model does not read text. Name one such as {MINILM}.")
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._tokenizer = load_tokenizer(name)
        self.pooling = pooling or _own_pooling(name)
        self.dimension: int = model.config.hidden_size
        positions = getattr(model.config, "max_position_embeddings", None) or max_tokens
        self._max_tokens = min(max_tokens, positions, self._tokenizer.model_max_length)

    def encode(
        self, texts: Iterable[str], *, normalize: bool = False, batch_size: int = 32
    ) -> NDArray[np.float32]:
        """Return a vector for each text, shape `(n_texts, dimension)`.

        Args:
            texts: A text that has no tokens gives zeros.
            normalize: Scale each vector to length 1, so that dot products are cosines.
            batch_size: Texts for each pass through the model.
        """
        check_count("batch_size", batch_size, most=MAX_ITEMS)
        tokens = self._tokenize(texts)
        vectors = np.zeros((len(tokens), self.dimension), dtype=np.float32)
        # Texts of like length need little padding. The longest go first, to run out of memory soon.
        order = sorted((i for i, ids in enumerate(tokens) if ids), key=lambda i: -len(tokens[i]))
        with progress("encoding", len(order), unit="text") as advance:
            for start in range(0, len(order), batch_size):
                rows = order[start : start + batch_size]
                vectors[rows] = self._embed([tokens[row] for row in rows])
                advance(len(rows))
        if normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def _tokenize(self, texts: Iterable[str]) -> list[list[int]]:
        if isinstance(texts, str):
            raise InputError("texts: expected a list of texts, found one text. Put it in a list.")
        texts = list(texts)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(f"texts[{index}]: expected text, found {type(text).__name__}.")
        if not texts:
            return []
        limit = self._max_tokens
        with quiet_transformers():  # one token more than fits shows which texts are too long
            tokens = self._tokenizer(texts, truncation=True, max_length=limit + 1)["input_ids"]
        cut = [index for index, ids in enumerate(tokens) if len(ids) > limit]
        for index in cut:
            tokens[index] = self._tokenizer.encode(texts[index], truncation=True, max_length=limit)
        if cut:
            warn(
                "texts_truncated",
                f"{len(cut):,} of {len(texts):,} texts were cut to the encoder's {limit} tokens. "
                "Split them if their ends matter.",
            )
        return list(tokens)

    def _embed(self, batch: list[list[int]]) -> NDArray[np.float32]:
        import torch

        # Padded here, since some tokenizers have no padding token and others pad on the left.
        width, padding = max(map(len, batch)), self._tokenizer.pad_token_id or 0
        device = self._model.device
        ids = torch.tensor([row + [padding] * (width - len(row)) for row in batch], device=device)
        lengths = torch.tensor([[len(row)] for row in batch], device=device)
        mask = torch.arange(width, device=device) < lengths
        with torch.inference_mode():
            states = self._model(input_ids=ids, attention_mask=mask.long())[0].float()
            return np.asarray(_pool(self.pooling, states, mask, lengths).cpu())


def _pool(
    pooling: str, states: "torch.Tensor", mask: "torch.Tensor", lengths: "torch.Tensor"
) -> "torch.Tensor":
    if pooling == "first":
        return states[:, 0]
    if pooling == "last":
        return states[range(len(states)), lengths[:, 0] - 1]
    if pooling == "max":
        return states.masked_fill(~mask[..., None], -np.inf).amax(dim=1)
    weights = mask.cumsum(dim=1) * mask if pooling == "weighted" else mask
    total = lengths.sqrt() if pooling == "root" else weights.sum(dim=1, keepdim=True)
    return (states * weights[..., None]).sum(dim=1) / total


def _own_pooling(name: PathLike) -> str:
    if str(name) == MINILM:  # known, so that the default needs no other file offline
        return "mean"
    try:
        modules = read_settings(name, "modules.json") or []
    except UnavailableError as error:
        raise UnavailableError(
            f"{name}: the hub cannot be asked how it pools its tokens. Run this once online, or "
            "give the model's folder."
        ) from error
    folder = next((x["path"] for x in modules if x["type"].endswith("Pooling")), None)
    if folder is None:
        return "mean"
    settings = read_settings(name, f"{folder}/config.json") or {}
    found = [
        pooling
        for pooling, (mode, flag) in _POOLINGS.items()
        if settings.get(flag) or settings.get("pooling_mode") in (mode, [mode])
    ]
    if len(found) != 1:
        raise InputError(f"{name}: its {folder} names no one way to pool. Name another encoder.")
    return found[0]
