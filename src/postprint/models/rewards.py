"""Reward models: one score for each prompt and reply, from a model on the hub or in a folder."""

import hashlib
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from postprint.core.checks import check_count
from postprint.core.errors import InputError, PostprintError, UnavailableError, listing
from postprint.core.files import PathLike
from postprint.models.hub import (
    download_file,
    load_model,
    load_tokenizer,
    quiet_transformers,
    weights_version,
)

if TYPE_CHECKING:
    import torch

Prompt = str | Sequence[Mapping[str, Any]]
Scorer = Callable[[Sequence[Prompt], Sequence[str]], Sequence[float]]

# A tokenizer's output for one text: `input_ids`, and `token_type_ids` if the model takes them.
_Tokens = dict[str, list[int]]
_NO_LIMIT = 10**9  # tokenizers that know no limit give a huge one


class HFScorer:
    """Scores replies with a sequence-classification model. A score is a raw logit.

    Scores depend neither on the batch size nor on how the tokenizer pads. Each sequence of tokens
    is scored once, so an edit that the tokenizer discards changes the score by exactly 0.

    Args:
        model: A name on the Hugging Face hub, or a folder written by `save_pretrained`.
        label: The name or number of the output to read, if the model has several.
        template: `chat` applies the tokenizer's chat template, and `pair` passes the prompt and
            the reply as a text pair. A text with `{prompt}` and `{response}` in it gets the
            tokenizer's special tokens, unless it opens with the start token. `auto` is `chat` if
            there is such a template, TRL's plain text if TRL trained the model, and else `pair`.
        max_length: The most tokens in a prompt with its reply. The model's own limit also applies.
        batch_size: Texts for each pass through the model. Raise it on a GPU.
        device: As `--device`.

    Attributes:
        name: The model's name, with the label if one was chosen.
        version: What changes when the weights or the template do.
        max_length: The limit in force, or infinity.
        is_chat: Whether it applies the chat template.

    Raises:
        InputError: The model has no trained score head, or `label` or `template` does not suit it.
        UnavailableError: The `hf` extra is missing, or the model cannot be downloaded.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        label: str | int | None = None,
        template: str = "auto",
        max_length: int | None = None,
        batch_size: int = 8,
        device: "str | torch.device" = "auto",
    ) -> None:
        for option, value in {"batch_size": batch_size, "max_length": max_length}.items():
            if value is not None:
                check_count(option, value)
        if template not in ("auto", "chat", "pair") and not is_text_template(template):
            raise InputError(
                f'template: found "{template}". Use auto, chat, pair, or a text with {{prompt}} '
                "and {response} in it."
            )
        architecture = "AutoModelForSequenceClassification"
        self._model = load_model(model, architecture=architecture, device=device)
        self._tokenizer = load_tokenizer(model)
        self._config = self._model.config.get_text_config()
        if template == "chat" and not self._tokenizer.chat_template:
            raise InputError(f'{model}: it has no chat template. Use `template="pair"`.')
        if template == "auto":
            template = _usual_template(model, self._tokenizer)
        self._template, self._batch_size = template, batch_size
        self._column = find_label(model, self._model.config.id2label, label)
        self.is_chat = template == "chat"
        self.name = str(model) if label is None else f"{model} ({label})"
        self.version = f"{weights_version(model)} {template}"
        positions = getattr(self._config, "max_position_embeddings", None)
        limits = (max_length, positions, self._tokenizer.model_max_length)
        self.max_length = min((n for n in limits if n and 0 < n < _NO_LIMIT), default=math.inf)
        self._scores: dict[bytes, float] = {}
        self._can_pad = self._ignores_padding()

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
        """Return a score for each prompt and its reply. A prompt is a text or a list of messages.

        Raises:
            InputError: A text is too long. Nothing is cut silently: ask `fits` first.
        """
        texts = self._tokenize(prompts, responses)
        for index, tokens in enumerate(texts):
            if not 0 < len(tokens["input_ids"]) <= self.max_length:
                raise InputError(
                    f"{self.name}: responses[{index}] and its prompt have "
                    f"{len(tokens['input_ids']):,} tokens, and it reads 1 to {self.max_length:,}. "
                    "Leave out the texts that `fits` refuses."
                )
        keys = [hashlib.blake2b(repr(tokens).encode(), digest_size=16).digest() for tokens in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._scores}
        for batch in self._batches(new):
            self._scores.update(zip(batch, self._run([new[key] for key in batch]), strict=True))
        return [self._scores[key] for key in keys]

    def fits(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[bool]:
        """Return whether the model can read the whole of each prompt with its reply."""
        texts = self._tokenize(prompts, responses)
        return [0 < len(tokens["input_ids"]) <= self.max_length for tokens in texts]

    def count_tokens(self, text: str) -> int:
        """Return a text's length as the model sees it."""
        return count_tokens(self._tokenizer, text)

    def _tokenize(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[_Tokens]:
        check_batch(prompts, responses)
        if not len(prompts):
            return []
        pairs = zip(prompts, responses, strict=True)
        with quiet_transformers():
            if self._template == "chat":  # the template has written the special tokens
                texts = [render_chat(self._tokenizer, prompt, reply) for prompt, reply in pairs]
                encoded = self._tokenizer(texts, add_special_tokens=False)
            elif self._template == "pair":
                encoded = self._tokenizer(list(map(prompt_text, prompts)), list(responses))
            else:
                texts = [fill_template(self._template, *pair) for pair in pairs]
                has_start = opens_with_start_token(self._tokenizer, self._template)
                encoded = self._tokenizer(texts, add_special_tokens=not has_start)
        names = [name for name in ("input_ids", "token_type_ids") if name in encoded]
        return [{name: encoded[name][row] for name in names} for row in range(len(prompts))]

    def _batches(self, texts: Mapping[bytes, _Tokens]) -> Iterator[list[bytes]]:
        """Group texts of like length. The longest go first, to run out of memory soon."""
        lengths = {key: len(tokens["input_ids"]) for key, tokens in texts.items()}
        # A CPU pays for every padding token, and gains little from a full batch.
        least = 1.0 if not self._can_pad else 0.85 if self._model.device.type == "cpu" else 0.0
        batch: list[bytes] = []
        for key in sorted(lengths, key=lambda key: -lengths[key]):
            if len(batch) == self._batch_size or (
                batch and lengths[key] < least * lengths[batch[0]]
            ):
                yield batch
                batch = []
            batch.append(key)
        if batch:
            yield batch

    def _run(self, batch: Sequence[_Tokens]) -> list[float]:
        import torch

        rows = [tokens["input_ids"] for tokens in batch]
        own = padding = getattr(self._config, "pad_token_id", None)
        if own is None:  # a decoder reads the last token that is not padding, so any other will do
            padding = min(set(range(len(rows) + 1)) - {row[-1] for row in rows})
        width, device = max(map(len, rows)), self._model.device

        def padded(values: Sequence[list[int]], filling: Any) -> "torch.Tensor":
            # Always on the right, which leaves each token its position.
            filled = [row + [filling] * (width - len(row)) for row in values]
            return torch.tensor(filled, device=device)

        inputs = {
            name: padded([tokens[name] for tokens in batch], padding if name == "input_ids" else 0)
            for name in batch[0]
        }
        self._config.pad_token_id = padding
        try:
            with quiet_transformers(), torch.inference_mode():
                mask = padded([[1] * len(row) for row in rows], 0)
                logits = self._model(**inputs, attention_mask=mask).logits
        except torch.OutOfMemoryError:
            raise UnavailableError(
                f"{self.name}: {device} is out of memory. Lower `batch_size` or `max_length`."
            ) from None
        finally:
            self._config.pad_token_id = own
        return list(logits[:, self._column].float().tolist())

    def _ignores_padding(self) -> bool:
        """Some models read the last position, or take no mask. They get batches of one length."""
        short, long = self._tokenize(["Hi"] * 2, ["Yes", "Yes, and so on, and so forth"])
        if len(long["input_ids"]) > self.max_length:
            return False
        alone, padded = self._run([short])[0], self._run([short, long])[0]
        tolerance = 2e-5 if self._model.dtype.itemsize >= 4 else 0.05
        return math.isclose(alone, padded, rel_tol=tolerance, abs_tol=tolerance)


def _usual_template(model: PathLike, tokenizer: Any) -> str:
    if tokenizer.chat_template:
        return "chat"
    if tokenizer.eos_token and _was_trained_by_trl(model):
        return f"{{prompt}}{{response}}{tokenizer.eos_token}"
    return "pair"


def _was_trained_by_trl(model: PathLike) -> bool:
    """Return whether by a `RewardTrainer` that ends plain texts with the end-of-text token.

    Its saved arguments are a pickle, which is searched and never loaded. They got `eos_token` in
    the release that began to add that token.
    """
    folder, name = Path(model).expanduser(), "training_args.bin"
    try:
        path = folder / name if folder.is_dir() else download_file(str(model), name)
        with zipfile.ZipFile(path) as saved:
            pickled = b"".join(saved.read(x) for x in saved.namelist() if x.endswith("data.pkl"))
    except (OSError, PostprintError, zipfile.BadZipFile):  # most models come without them
        return False
    return b"trl.trainer.reward_config" in pickled and b"eos_token" in pickled


def check_batch(prompts: Sequence[Prompt], responses: Sequence[str]) -> None:
    """Refuse anything but two lists of one length."""
    if isinstance(prompts, str) or isinstance(responses, str) or len(prompts) != len(responses):
        raise InputError("expected a list of prompts, and a list with one reply for each.")


def prompt_text(prompt: Prompt) -> str:
    """Return a prompt as one text: itself, or its messages a line apart."""
    return prompt if isinstance(prompt, str) else "\n".join(turn["content"] for turn in prompt)


def is_text_template(template: str) -> bool:
    """Return whether a template has a place for the prompt and one for the reply."""
    return "{prompt}" in template and "{response}" in template


def count_tokens(tokenizer: Any, text: str) -> int:
    """Return the number of a text's own tokens."""
    return len(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def opens_with_start_token(tokenizer: Any, template: str) -> bool:
    """Return whether a text template writes the special tokens itself."""
    start = tokenizer.bos_token or tokenizer.cls_token
    return bool(start) and template.startswith(start)


def fill_template(template: str, prompt: Prompt, response: str) -> str:
    """Put a prompt and a reply in their places. Other braces are text, in all three.

    Examples:
        >>> fill_template("{Q} {prompt} A: {response}", "{response}?", "No.")
        '{Q} {response}? A: No.'
    """
    values = {"{prompt}": prompt_text(prompt), "{response}": response}
    return re.sub(r"\{prompt\}|\{response\}", lambda found: values[found[0]], template)


def render_chat(tokenizer: Any, prompt: Prompt, response: str | None) -> str:
    """Return a conversation in a tokenizer's chat template. With no reply, it awaits one."""
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if response is not None:
        turns.append({"role": "assistant", "content": response})
    try:
        opening = response is None
        return str(
            tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=opening)
        )
    except jinja2.TemplateError as error:
        raise InputError(
            f"{tokenizer.name_or_path}: its chat template refuses a conversation ({error}). "
            "Let the user and the assistant take turns."
        ) from None


def find_label(model: PathLike, names: Mapping[int, str], label: str | int | None) -> int:
    """Return the number of the output that a label names. A single output needs none."""
    if label is None and len(names) == 1:
        return 0
    for spell in (lambda column: names[column].casefold(), str):
        for column in names:
            if label is not None and spell(column) == str(label).casefold():
                return int(column)
    cause = "it has several outputs" if label is None else f'it has no output "{label}"'
    raise InputError(
        f"{model}: {cause}. Name the reward with `label`: {listing(names.values(), limit=30)}."
    )
