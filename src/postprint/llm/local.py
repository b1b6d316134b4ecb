"""A chat model that runs in this process, through transformers."""

import copy
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
import torch
from transformers.cache_utils import DynamicLayer

from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError
from postprint.core.files import PathLike
from postprint.llm.messages import Completion, Message, Request
from postprint.llm.model import BudgetSpentError, ChatModel
from postprint.llm.reasoning import CLOSING, OPENING, opens_reasoning
from postprint.models.hub import load_model, load_tokenizer, quiet_transformers, weights_version

_FEWEST_TOKENS = 64
# These take positions from the attention mask, so padding may stand in the middle of a prompt.
_MODEL_TYPES = ("llama", "qwen2", "qwen3")
# Under the others, how a position is encoded depends on the length of the whole prompt.
_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


class LocalModel(ChatModel):
    """A causal language model with a chat template."""

    def __init__(
        self,
        name: str,
        *,
        cache: PathLike | None,
        max_calls: int | None,
        batch_size: int,
        device: str,
    ) -> None:
        self._tokenizer = load_tokenizer(name)
        if not self._tokenizer.chat_template:
            raise InputError(
                f"{name}: it has no chat template, so it is not a chat model. "
                "Name an instruction-tuned one."
            )
        self._model = load_model(name, architecture="AutoModelForCausalLM", device=device)
        source = f"hf/{name} {weights_version(name)}"
        super().__init__(f"hf/{name}", source=source, cache=cache, max_calls=max_calls)
        self._batch_size = batch_size
        self._prefix = SharedPrefix(self._model)
        config = self._model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", None) or math.inf
        ends = self._model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        self._ends = sorted({token for token in ends if token is not None})
        self._unseen = {
            token
            for token, added in self._tokenizer.added_tokens_decoder.items()
            if added.special and added.content not in (OPENING, CLOSING)
        }

    @functools.cached_property
    def _grammars(self) -> Any:
        if not extras.is_importable("llguidance"):  # transformers may have come without the extra
            raise UnavailableError(
                f"{self.name}: holding it to a JSON schema needs llguidance, of the `hf` extra.\n"
                "Run: pip install llguidance"
            )
        from postprint.llm.grammar import Grammars

        return Grammars(self.name, self._tokenizer, self._ends)

    def _is_out_of_room(self, reply: Completion) -> bool:
        return (reply.prompt_tokens or 0) + (reply.completion_tokens or 0) >= self._context

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        prompts = [self._encode(request.messages) for request in requests]
        waiting = []
        for index in sorted(range(len(prompts)), key=lambda i: len(prompts[i])):  # least padding
            if len(prompts[index]) < self._context:
                waiting.append(index)
            else:
                yield index, Completion("", "prompt_too_long", len(prompts[index]), 0)
        while waiting:
            batch: list[int] = []
            while waiting and len(batch) < self._batch_size:
                # One that leaves no room for a whole reply would cut the others' short too.
                room = requests[waiting[0]].room
                is_tight = len(prompts[waiting[0]]) + room > self._context
                if batch and (is_tight or room != requests[batch[0]].room):
                    break
                try:
                    self._spend()
                except BudgetSpentError:
                    if not batch:
                        raise
                    break
                batch.append(waiting.pop(0))
            replies = self._run([requests[i] for i in batch], [prompts[i] for i in batch])
            yield from zip(batch, replies, strict=True)

    def _encode(self, messages: list[Message]) -> list[int]:
        try:
            text = self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        except jinja2.TemplateError as error:
            if [message["role"] for message in messages[:2]] != ["system", "user"]:
                raise InputError(
                    f"{self.name}: its chat template refuses this conversation ({error}). "
                    "Let the user and the assistant take turns."
                ) from None
            # Some templates know no system role.
            joined = "\n\n".join(message["content"] for message in messages[:2])
            return self._encode([{"role": "user", "content": joined}, *messages[2:]])
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _run(self, requests: Sequence[Request], prompts: Sequence[list[int]]) -> list[Completion]:
        width, device = max(map(len, prompts)), self._model.device
        padding = self._ends[0] if self._ends else 0
        opened = [opens_reasoning(self._tokenizer.decode(prompt[-12:])) for prompt in prompts]
        processors: list[Any] = [_Sampler(requests)] if requests[0].temperature else []
        if schema := requests[0].schema:
            processors.insert(0, self._grammars.constraint(schema, opened))
        try:
            with quiet_transformers(), torch.inference_mode():
                start, cache = self._prefix.read(prompts)
                tokens, mask = [], []
                for prompt in prompts:
                    gap = width - len(prompt)
                    tokens.append(prompt[:start] + [padding] * gap + prompt[start:])
                    mask.append([1] * start + [0] * gap + [1] * (len(prompt) - start))
                output = self._model.generate(
                    input_ids=torch.tensor(tokens, device=device),
                    attention_mask=torch.tensor(mask, device=device),
                    max_new_tokens=min(requests[0].room, self._context - width),
                    do_sample=False,
                    num_beams=1,
                    logits_processor=processors,
                    eos_token_id=self._ends or None,
                    pad_token_id=padding,
                    **({"cache": cache, "use_cache": True} if start else {}),
                )
        except torch.OutOfMemoryError:
            raise UnavailableError(
                f"{self.name}: {device} is out of memory. Lower the concurrency, or use a smaller "
                "model."
            ) from None
        written = output[:, width:].tolist()
        return [self._decode(*row) for row in zip(map(len, prompts), written, opened, strict=True)]

    def _decode(self, prompt_tokens: int, written: list[int], is_opened: bool) -> Completion:
        end = next((place for place, token in enumerate(written) if token in self._ends), None)
        text = self._tokenizer.decode([x for x in written[:end] if x not in self._unseen])
        if is_opened:
            text = OPENING + text
        if end is None:
            return Completion(text, "length", prompt_tokens, len(written))
        return Completion(text, "stop", prompt_tokens, end + 1)


class _Sampler:
    """Draws each row's token from a stream of its own, seeded by its request.

    A reply then depends neither on the rest of its batch nor on torch's global seed.
    """

    def __init__(self, requests: Sequence[Request]) -> None:
        self._temperature, self._top_p = requests[0].temperature, requests[0].top_p
        seeds = [int(request.digest()[:15], 16) for request in requests]
        self._streams = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        chances = torch.softmax(scores.cpu().double() / self._temperature, dim=-1)
        chosen = torch.full_like(scores, -math.inf)
        for row, stream in enumerate(self._streams):
            weights = chances[row]
            if self._top_p < 1:
                ranked, order = weights.sort(descending=True)
                weights[order[ranked.cumsum(0) - ranked >= self._top_p]] = 0
            chosen[row, int(torch.multinomial(weights, 1, generator=stream))] = 0
        return chosen


class SharedPrefix:
    """The attention cache of the last batch's common start, which the next batch builds on.

    The start that prompts share is then read only once. On a CPU, that is most of a reply's cost.
    """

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
