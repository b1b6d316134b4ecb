"""The language model, which is only ever read: its prompts, its identity and its cached steps."""

import copy
import functools
import hashlib
import inspect
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import torch
from transformers import AutoConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from postprint.alignment.tpop.algorithm.fast_linear import for_few_rows
from postprint.alignment.tpop.algorithm.profile import Identity
from postprint.core.errors import InputError, warn
from postprint.llm.messages import Conversation, Message, as_messages
from postprint.models.hub import load_model, load_pretrained, load_tokenizer

_PROBES = 64
_PLAIN_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer)


class FrozenModel:
    """A causal language model with its tokenizer.

    Attributes:
        name: Its name on the hub, or its folder.
        ends: The tokens that end a reply.
        context: The most tokens in a prompt with its reply.
        shared: What the rewards have worked out about it, for all users' sessions.
    """

    def __init__(self, model: Any, tokenizer: Any = None, *, device: str = "auto") -> None:
        if isinstance(model, str | os.PathLike):
            model = _load(str(model), device)
        if not all(hasattr(model, name) for name in ("generate", "get_input_embeddings")):
            raise InputError(
                f"model: found {type(model).__name__}, and steering needs local logits. Give a "
                "causal language model of transformers, its name or its folder."
            )
        self.model: Any = model
        self.name = lasting_name(self.model.config.name_or_path)
        if self.model.config.is_encoder_decoder:
            raise _not_causal(self.name)
        if tokenizer is None and not self.name:
            raise InputError("tokenizer: this model was not loaded by name. Pass its tokenizer.")
        self.tokenizer = load_tokenizer(self.name) if tokenizer is None else tokenizer
        if self.model.training:
            raise InputError("model: it is in training mode, so dropout is on. Call model.eval().")
        ends = self.model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id]
        self.ends = sorted({token for token in ends if token is not None})
        config = self.model.config.get_text_config()
        self.context = getattr(config, "max_position_embeddings", None) or math.inf
        self.shared: dict[str, Any] = {}
        accepted = inspect.signature(self.model.forward).parameters
        has_old_name = "past_key_values" in accepted and "cache" not in accepted
        self._cache_name = "past_key_values" if has_old_name else "cache"
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    @functools.cached_property
    def identity(self) -> Identity:
        """What a profile must have been learned on."""
        vocabulary = json.dumps(sorted(self.tokenizer.get_vocab().items()))
        table = self.model.get_input_embeddings().weight.detach()
        places = torch.arange(_PROBES)
        probe = table[places * (len(table) - 1) // _PROBES, places % table.shape[1]]
        layers = getattr(self.model.config.get_text_config(), "num_hidden_layers", 0)
        return Identity(
            name=self.name,
            tokenizer_hash=hashlib.sha256(vocabulary.encode()).hexdigest(),
            shape=[*table.shape, layers],
            probe=probe.float().tolist(),
        )

    def encode(self, prompt: Conversation, room: int) -> list[int]:
        """Return a prompt's tokens, less its oldest turns if `room` more would not fit."""
        messages = as_conversation(prompt)
        if not self.tokenizer.chat_template:
            warn(
                "no_chat_template",
                f"{self.name or 'The model'} has no chat template, so it continues plain text. "
                "An instruction-tuned model answers better.",
            )
        first, shortened = int(messages[0]["role"] == "system"), False
        while len(tokens := self.render(messages)) + room > self.context:
            later = [i for i in range(first + 1, len(messages)) if messages[i]["role"] == "user"]
            if not later:
                raise InputError(
                    f"the prompt {messages[-1]['content'][:30]!r}... has {len(tokens):,} tokens, "
                    f"and with {room:,} for the reply it passes the model's {self.context:,}. "
                    "Shorten it, or lower --max-new-tokens."
                )
            messages, shortened = messages[:first] + messages[later[0] :], True
        if shortened:
            warn(
                "turns_dropped",
                f"The conversation no longer fits the model's {self.context:,} tokens, so its "
                "oldest turns are left out.",
            )
        return tokens

    def render(self, messages: list[Message]) -> list[int]:
        """Return the tokens after which the model writes its reply."""
        if not self.tokenizer.chat_template:
            text = "\n".join(message["content"] for message in messages)
            return list(self.tokenizer(text, verbose=False)["input_ids"])
        try:
            text = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise InputError(
                f"{self.name}: its chat template refuses this conversation ({error}). "
                "Let the user and the assistant take turns."
            ) from None
        return self.tokenize(text)

    def tokenize(self, text: str) -> list[int]:
        """Return a text's tokens, with none added."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, tokens: list[int]) -> str:
        """Return the text of some tokens, without the special ones."""
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def run(self, tokens: torch.Tensor, cache: Any = None, **options: Any) -> tuple[Any, Any]:
        """Return the model's output, with logits for the last position, and its cache if any."""
        options |= {self._cache_name: cache, **self._options}
        output = self.model(input_ids=tokens.to(self.model.device), use_cache=True, **options)
        return output, output.get(self._cache_name)


class Stream:
    """Several replies in one batch, with a cached step for each token.

    Replies that are still the same share a row of the batch, and one that has ended leaves it.
    """

    _tokens: torch.Tensor
    _gaps: torch.Tensor  # the padding on the left of each row

    def __init__(self, frozen: FrozenModel, prompts: Sequence[list[int]]) -> None:
        self._frozen = copy.copy(frozen)
        self._frozen.model = for_few_rows(frozen.model)
        distinct = [list(each) for each in dict.fromkeys(map(tuple, prompts))]
        self._start(distinct)
        self._rows = [distinct.index(prompt) for prompt in prompts]
        layers = getattr(self._cache, "layers", [None])
        self._can_share = all(type(layer) in _PLAIN_LAYERS for layer in layers)
        if not self._can_share and len(distinct) < len(prompts):  # as with a recurrent state
            self._start(prompts)
            self._rows = list(range(len(prompts)))

    @property
    def logits(self) -> torch.Tensor:
        """Each reply's scores for its next token. Those of an ended one mean nothing."""
        return self._logits[self._rows]

    def advance(self, chosen: Sequence[int | None]) -> None:
        """Add a token to each reply, or `None` to one that has ended."""
        steps = list(zip(self._rows, chosen, strict=True))
        if self._can_share:
            kept = list(dict.fromkeys(step for step in steps if step[1] is not None))
            self._rows = [0 if step[1] is None else kept.index(step) for step in steps]
            steps, parents = kept, [row for row, _ in kept]
            if parents != list(range(len(self._tokens))):
                self._cache.batch_select_indices(self._tokens.new_tensor(parents))
                self._tokens, self._gaps = self._tokens[parents], self._gaps[parents]
        new = self._tokens.new_tensor([[token or 0] for _, token in steps])
        self._tokens = torch.cat([self._tokens, new], dim=1)
        self._read(self._tokens.shape[1] if self._cache is None else 1)

    def _start(self, prompts: Sequence[list[int]]) -> None:
        width, device = max(map(len, prompts)), self._frozen.model.device
        self._tokens = torch.tensor([[0] * (width - len(x)) + x for x in prompts], device=device)
        self._gaps = torch.tensor([[width - len(prompt)] for prompt in prompts], device=device)
        self._cache: Any = None
        self._read(width)

    def _read(self, count: int) -> None:
        tokens, options = self._tokens, {}
        if self._gaps.any():
            positions = torch.arange(tokens.shape[1], device=tokens.device) - self._gaps
            options["attention_mask"] = (positions >= 0).long()
            options["position_ids"] = positions[:, -count:].clamp(min=0)
        output, self._cache = self._frozen.run(tokens[:, -count:], self._cache, **options)
        self._logits: torch.Tensor = output.logits[:, -1].float()


def as_frozen(model: Any, tokenizer: Any = None, *, device: str = "auto") -> FrozenModel:
    """Return what the user gave as `model`, loaded and checked."""
    return model if isinstance(model, FrozenModel) else FrozenModel(model, tokenizer, device=device)


def as_conversation(prompt: Conversation) -> list[Message]:
    """Return a checked copy of a prompt, as messages."""
    try:
        messages = as_messages(prompt, number=1)
    except InputError:
        raise InputError(
            'prompt: expected a text, or a list of messages such as {"role": "user", "content": '
            '"..."}.'
        ) from None
    if not messages[-1]["content"].strip():
        raise InputError("prompt: it is empty. Give the model something to answer.")
    return messages


def lasting_name(name: str | os.PathLike[str]) -> str:
    """Return a model's name in a form that holds from any working folder."""
    folder = Path(name).expanduser()
    return str(folder.resolve() if str(name) and folder.is_dir() else name)


def _load(name: str, device: str) -> Any:
    if "://" in name or (name.startswith("openai/") and not Path(name).is_dir()):
        raise InputError(
            f"{name}: a server cannot be steered, since that needs local logits. Name a model on "
            "the Hugging Face hub, or a folder; `profile export` writes biases for a server."
        )
    if name.startswith("hf/") and not Path(name).is_dir():  # as other commands spell it
        name = name.removeprefix("hf/")
    if load_pretrained(AutoConfig, name).is_encoder_decoder:
        raise _not_causal(name)
    return load_model(name, architecture="AutoModelForCausalLM", device=device)


def _not_causal(name: str) -> InputError:
    return InputError(
        f"{name or 'model'}: an encoder-decoder model cannot be steered. Name a causal language "
        "model, such as HuggingFaceTB/SmolLM2-360M-Instruct."
    )
