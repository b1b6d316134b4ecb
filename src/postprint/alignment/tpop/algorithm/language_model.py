"""The language model, which is only ever read: its prompts, its identity and its cached steps."""

import copy
import functools
import inspect
import json
import math
from collections.abc import Sequence
from typing import Any

import jinja2
import torch
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from postprint.core.errors import InputError, warn
from postprint.core.serialization import hash_of
from postprint.llm.messages import Conversation, Message, as_messages
from postprint.llm.reasoning import CLOSING, opens_reasoning, split_reasoning
from .taste import Identity

_PROBES = 64
_MOST_ROWS = 8
_PLAIN_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer)


class FrozenModel:
    """A causal language model with its tokenizer.

    Attributes:
        name: Its name on the hub, or its folder.
        ends: The tokens that end a reply.
        context: The most tokens in a prompt with its reply.
        shared: What the rewards have worked out about it, for all users' sessions.
    """

    def __init__(self, model: Any, tokenizer: Any, name: str) -> None:
        self.model, self.tokenizer, self.name = model, tokenizer, name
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
            tokenizer_hash=hash_of(vocabulary),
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
                    "Shorten it, or lower `max_new_tokens`."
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
                messages, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
        except jinja2.TemplateError as error:
            raise InputError(
                f"{self.name}: its chat template refuses this conversation ({error}). "
                "Let the user and the assistant take turns."
            ) from None
        # Taste is learned on a reply's first tokens, so those must be the answer's.
        return self.tokenize(f"{text}\n{CLOSING}\n\n" if opens_reasoning(text) else text)

    def tokenize(self, text: str) -> list[int]:
        """Return a text's tokens, with none added."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, tokens: list[int]) -> str:
        """Return the text of some tokens, without the special ones."""
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def answer_in(self, tokens: list[int]) -> str:
        """Return the text of a reply, without any reasoning that the model wrote all the same."""
        return split_reasoning(self.decode(tokens))[1]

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
        distinct = [list(prompt) for prompt in dict.fromkeys(map(tuple, prompts))]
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


class _FewRowsLinear(torch.nn.Linear):
    """A faster product for a step with a few rows, which is most of a duel's time on a CPU.

    MKL takes almost twice as long over `x W'` with two rows as with one. `(W x')'` is the same
    product, and has a better kernel until the rows are many.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not 1 < input.numel() // self.in_features <= _MOST_ROWS:
            return super().forward(input)
        product = torch.mm(self.weight, input.reshape(-1, self.in_features).T).T.contiguous()
        if self.bias is not None:
            product += self.bias
        return product.view(*input.shape[:-1], -1)


def for_few_rows(model: Any) -> Any:
    """Return a twin that shares a model's weights and hooks. The model is left as it is."""
    has_mkl: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    suits = has_mkl and model.device.type == "cpu" and model.dtype == torch.float32
    return _twin(model) if suits else model


def _twin(module: Any) -> Any:
    if module is None:
        return None
    children = {name: _twin(child) for name, child in module._modules.items()}
    is_plain = type(module) is torch.nn.Linear and type(module.weight) is torch.nn.Parameter
    if not is_plain and children == module._modules:  # it may have a state, as rotary tables do
        return module
    twin = object.__new__(_FewRowsLinear if is_plain else type(module))
    vars(twin).update(vars(module), _modules=children)
    return twin
