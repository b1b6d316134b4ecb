"""What each kind of server is sent, and where its answer holds the scores.

The sources: OpenRLHF's `cli/serve_rm.py` and `datasets/reward_dataset.py`; vLLM's
`entrypoints/pooling/` and `renderers/params.py`; TEI's `router/src/http/` and
`core/src/tokenization.rs`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.models.hub import load_tokenizer
from postprint.models.rewards import (
    Prompt,
    count_tokens,
    fill_template,
    find_label,
    is_text_template,
    opens_with_start_token,
    prompt_text,
    render_chat,
)

_A_TEMPLATE = "a model whose chat template to use, or a text with {prompt} and {response} in it"
_TEMPLATE_HINT = "Give `template` a text with {prompt} and {response} in it."


class Input(NamedTuple):
    """A `prompt` and a `reply`, and the one `text` that a template makes of them."""

    prompt: Prompt
    reply: str
    text: str = ""

    @property
    def parts(self) -> tuple[Prompt, ...]:
        """What its score depends on."""
        return (self.text,) if self.text else (self.prompt, self.reply)


class Protocol:
    """`simple`, whose server applies its own template. The others build on it.

    Attributes:
        is_chat: Whether a chat template is applied.
        count_tokens: Gives a text's number of tokens, if there is a tokenizer.
    """

    name = "simple"
    cuts_silently, usual_limit = True, float("inf")
    takes: tuple[str, ...] = ()

    def __init__(
        self, template: str | None, tokenizer: PathLike | None, label: str | int | None
    ) -> None:
        for option, value in {"template": template, "tokenizer": tokenizer, "label": label}.items():
            if value is not None and option not in self.takes:
                raise InputError(
                    f'`{option}` is of no use with `protocol="{self.name}"`. Leave it out, or '
                    "name the server's own `protocol`."
                )
        self._template, self._label = template or "", label
        self.is_chat = bool(template) and not is_text_template(self._template)
        if tokenizer and not is_text_template(self._template):
            raise InputError("`tokenizer` goes with a `template` that is a text. Leave it out.")
        source = self._template if self.is_chat else tokenizer
        self._tokenizer: Any = load_tokenizer(source) if source else None
        if self.is_chat and not getattr(self._tokenizer, "chat_template", None):
            raise InputError(f"{template}: it has no chat template. {_TEMPLATE_HINT}")
        self.count_tokens: Callable[[str], int] | None = (
            functools.partial(count_tokens, self._tokenizer) if source else None
        )
        self._prepare()

    def input(self, prompt: Prompt, reply: str) -> Input:
        """Return a prompt and its reply as the server is to read them."""
        if self.is_chat:
            return Input(prompt, reply, self._finish(render_chat(self._tokenizer, prompt, reply)))
        return Input(prompt, reply, self._finish(fill_template(self._template, prompt, reply)))

    def body(self, inputs: Sequence[Input]) -> dict[str, Any]:
        """Return the request for these inputs."""
        return {"prompts": [x.prompt for x in inputs], "responses": [x.reply for x in inputs]}

    def scores(self, answer: Any, server: str) -> list[Any]:
        """Return an answer's scores, unchecked. A `LookupError` or `TypeError` if it has none."""
        return _as_list(answer["scores"])

    def is_too_long(self, status: int, message: str) -> bool:
        """Return whether a refusal is for the length of a text."""
        return False

    def check_ending(self) -> None:
        """Refuse a template that would mislead a model which reads the last token."""

    def _prepare(self) -> None:
        """Check the options against the server's ways."""

    def _finish(self, text: str) -> str:
        return text

    def _require_template(self) -> None:
        if not self._template:
            raise InputError(f'`protocol="{self.name}"` needs `template`: {_A_TEMPLATE}.')

    @property
    def _has_special_tokens(self) -> bool:
        """Whether the template writes them, by `HFScorer`'s rule."""
        if self.is_chat or self._tokenizer is None:
            return self.is_chat
        return opens_with_start_token(self._tokenizer, self._template)


class OpenRLHF(Protocol):
    """It adds no special tokens, reads the last token, and cuts at `--data.max_len` unasked."""

    name, usual_limit, takes = "openrlhf", 2048, ("template", "tokenizer")

    def body(self, inputs: Sequence[Input]) -> dict[str, Any]:
        """Return the queries, and the prompts that a user's own reward function may want."""
        opening = self._template.partition("{response}")[0]
        prompts = [
            render_chat(self._tokenizer, x.prompt, None)
            if self.is_chat
            else fill_template(opening, x.prompt, "")
            for x in inputs
        ]
        return {"query": [x.text for x in inputs], "prompts": prompts}

    def scores(self, answer: Any, server: str) -> list[Any]:
        """Return `rewards`."""
        return _as_list(answer["rewards"])

    def check_ending(self) -> None:
        """Refuse a template after which the last token would be the reply's own."""
        if self._tokenizer is None and self._template.rstrip().endswith("{response}"):
            raise InputError(
                "template: OpenRLHF's models are trained to score at an end-of-text token, and "
                "this text has none. Name the served model as `tokenizer`, or end the text with a "
                "space and that token."
            )

    def _prepare(self) -> None:
        self._require_template()
        if self._tokenizer is not None and not self._tokenizer.eos_token:
            raise InputError(
                f"{self._tokenizer.name_or_path}: it has no end-of-text token, which OpenRLHF's "
                "models read. Name the model that is served."
            )

    def _finish(self, text: str) -> str:
        """End the text as its training does."""
        text = text.rstrip("\n")
        if self._tokenizer is None or text.endswith(self._tokenizer.eos_token):
            return text
        return f"{text} {self._tokenizer.eos_token}"


class VLLM(Protocol):
    """`/classify` and `/pooling` take the same request, and cut only if they are asked to."""

    name, cuts_silently, takes = "vllm", False, ("template", "tokenizer", "label")

    def body(self, inputs: Sequence[Input]) -> dict[str, Any]:
        """Return a request for logits."""
        return {
            "input": [x.text for x in inputs],
            "add_special_tokens": not self._has_special_tokens,
            "use_activation": False,
        }

    def scores(self, answer: Any, server: str) -> list[Any]:
        """Return each text's output. Where there is one for each token, the last is the reward."""
        scores = []
        for entry in sorted(answer["data"], key=lambda entry: entry["index"]):
            outputs = _as_list(entry["probs"] if "probs" in entry else entry["data"])
            outputs = outputs[-1] if isinstance(outputs[-1], list) else outputs
            names = {column: str(column) for column in range(len(outputs))}
            scores.append(outputs[find_label(server, names, self._label)])
        return scores

    def is_too_long(self, status: int, message: str) -> bool:
        """Return whether its tokenizer or its engine found a text too long."""
        signs = ("maximum context length", "maximum model length")
        return status == 400 and any(sign in message for sign in signs)

    def _prepare(self) -> None:
        self._require_template()


class TEI(Protocol):
    """It always adds the tokenizer's special tokens, and cuts unless it is told not to."""

    name, cuts_silently, takes = "tei", False, ("template", "tokenizer", "label")
    _added = ("", "")

    def body(self, inputs: Sequence[Input]) -> dict[str, Any]:
        """Return a request for logits. Each input is a list, or two texts would be one pair."""
        texts = [[x.text] if self._template else [prompt_text(x.prompt), x.reply] for x in inputs]
        return {"inputs": texts, "raw_scores": True, "truncate": False}

    def scores(self, answer: Any, server: str) -> list[Any]:
        """Return each text's output. They come sorted by score, so only a name can pick one."""
        scores = []
        for outputs in _as_list(answer):
            by_name = {str(output["label"]): output["score"] for output in outputs}
            names = dict(enumerate(sorted(by_name)))
            is_named = str(self._label).casefold() in map(str.casefold, by_name)
            scores.append(
                by_name[names[find_label(server, names, self._label if is_named else None)]]
            )
        return scores

    def is_too_long(self, status: int, message: str) -> bool:
        """Return whether a text has too many tokens or characters. Older versions give 413."""
        return status in (413, 422) and "must have less than" in message

    def _prepare(self) -> None:
        """Find the template's own special tokens that the server would add a second time."""
        if not self._has_special_tokens:
            return
        tokenizer, sample = self._tokenizer, self.input("Hi", "Yes").text
        start = tokenizer.bos_token or tokenizer.cls_token or ""
        end = tokenizer.sep_token or tokenizer.eos_token or ""
        wanted = tokenizer(sample, add_special_tokens=False)["input_ids"]
        for self._added in (("", ""), (start, ""), ("", end), (start, end)):
            if tokenizer(self._finish(sample))["input_ids"] == wanted:
                return
        raise InputError(
            f"{tokenizer.name_or_path}: TEI would add special tokens that this template does not "
            f"have, and so change the scores. {_TEMPLATE_HINT} Leave those tokens out of it."
        )

    def _finish(self, text: str) -> str:
        start, end = self._added
        text = text.removeprefix(start)
        return text.rstrip().removesuffix(end) if end else text


PROTOCOLS = {kind.name: kind for kind in (Protocol, OpenRLHF, VLLM, TEI)}


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("expected a list")
    return value
