"""Text encoders: one vector for each text, from a model on the hub or in a folder."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.models.hub import load_model, load_tokenizer, quiet_transformers

if TYPE_CHECKING:
    import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class TextEncoder:
    """Embeds texts by pooling a transformer's last hidden states.

    Args:
        name: A name on the Hugging Face hub, or a folder written by `save_pretrained`.
        pooling: `mean` over the tokens, as MiniLM, MPNet and E5 were trained; or the `first`
            token's state, as BGE was. A sentence-transformers model's own settings are not read.
        max_tokens: Longer texts are cut, with a warning. The model's own limit also applies.
        device: As `--device`.

    Attributes:
        dimension: The length of each vector.

    Raises:
        InputError: The folder or the model is not a text encoder's.
        UnavailableError: The `hf` extra is missing, or the model cannot be downloaded.
    """

    def __init__(
        self,
        name: PathLike = MINILM,
        *,
        pooling: str = "mean",
        max_tokens: int = 512,
        device: "str | torch.device" = "auto",
    ) -> None:
        check_choice("pooling", pooling, ("mean", "first"))
        check_count("max_tokens", max_tokens, least=3)
        model = load_model(name, device=device)
        if model.main_input_name != "input_ids":
            raise InputError(f"{name}: this model does not read text. Name one such as {MINILM}.")
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._tokenizer = load_tokenizer(name)
        self._pooling = pooling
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
            if self._pooling == "first":
                pooled = states[:, 0]
            else:
                pooled = (states * mask[..., None]).sum(dim=1) / lengths
        return np.asarray(pooled.cpu())
