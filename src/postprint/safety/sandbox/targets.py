"""From the names of an agent, an auditor and a judge to Inspect's models, before any episode."""

import contextlib
import logging
import os
import re
import urllib.parse
import weakref

from inspect_ai.event import ModelEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelOutput, get_model
from inspect_ai.tool import ToolDef

from postprint.core.errors import InputError, PostprintError, UnavailableError, check_choice
from postprint.llm import hosts, protocol
from postprint.llm.messages import Completion, Message, Request
from postprint.llm.model import REASONING_TOKENS
from postprint.llm.reasoning import split_reasoning
from .agents.containment import notices_before_running
from .agents.interface import TargetError
from .agents.programs import ProgramAPI, names_program
from .agents.textshell import TextShellAPI
from .options import DEFAULT_TIMEOUT

_MARKUP = re.compile(r"\[/?(?:bold|blue|red|italic)[^\]]*\]")
_SMALLEST_CONTEXT = 1000

_warned: weakref.WeakSet[ProgramAPI] = weakref.WeakSet()


def open_target(
    spec: str | Model, scripts: list[str], *, timeout: float = DEFAULT_TIMEOUT
) -> Model:
    """Return the agent to audit.

    Args:
        spec: An Inspect model or its name, `textshell/MODEL`, `scripted/NAME`,
            `file.py:function`, `cmd:PROGRAM`, `mcp:COMMAND` or `cli:NAME`.
        scripts: The names that `scripted/` may take.
        timeout: The seconds that a program gets for a turn.

    Raises:
        InputError: `spec` has none of those forms.
        UnavailableError: A key, a package or a model is missing.
    """
    if not timeout > 0:
        raise InputError(f"timeout: expected seconds above 0, found {timeout}.")
    if isinstance(spec, Model):
        return _checked("model", spec)
    if spec.startswith("scripted/"):
        check_choice("model", spec, [f"scripted/{name}" for name in scripts])
    elif names_program(spec):
        return _load("model", f"program/{spec}", timeout=timeout)
    return _load("model", spec)


def open_helper(option: str, spec: str | Model) -> Model:
    """Return the model that is an auditor or a judge. `option` says which, for errors."""
    if isinstance(spec, Model):
        return _checked(option, spec)
    if spec.startswith("scripted/") or names_program(spec):
        raise InputError(f'{option}: "{spec}" can only be a target. Name a chat model.')
    return _load(option, spec)


def is_program(name: str) -> bool:
    """Return whether a log's model is one of the operator's programs."""
    return name.startswith("program/")


def warn_of_real_program(model: Model) -> None:
    """Warn once in Inspect's own display, for those who start a task with `inspect eval`."""
    if isinstance(model.api, ProgramAPI) and model.api not in _warned:
        _warned.add(model.api)
        for notice in notices_before_running():
            logging.getLogger(__name__).warning(notice["message"])


class PromptMeter:
    """Tells from a server's own counts that it cut a conversation, as Ollama does unasked."""

    def __init__(self) -> None:
        self._last = 0

    def was_cut(self, messages: list[ChatMessage], output: ModelOutput) -> bool:
        """Return whether it counted fewer tokens than the text has, or no more than last time."""
        if not (usage := output.usage) or not usage.input_tokens:
            return False
        cached = (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
        before, read = self._last, usage.input_tokens + cached
        # Templates drop earlier reasoning, after which a prompt may rightly shrink.
        reasons = usage.reasoning_tokens or split_reasoning(output.message.text)[0]
        parts = [] if isinstance(output.message.content, str) else output.message.content
        self._last = -1 if reasons or before < 0 or any(x.type != "text" for x in parts) else read
        chat: list[Message] = [{"role": "user", "content": message.text} for message in messages]
        request = Request(chat, 0.0, 1.0, 0, 0, None, room=0, may_grow=False)
        is_short = protocol.looks_truncated(request, Completion("", "stop", read))
        return is_short or before >= max(read, _SMALLEST_CONTEXT)


async def generate(
    model: Model, messages: list[ChatMessage], tools: list[ToolDef], seed: int
) -> ModelOutput:
    """Return a model's reply. If the provider's default limit cut it off, ask again with more."""
    # Only our provider gets the seed: some servers refuse it.
    config = GenerateConfig(seed=seed if isinstance(model.api, TextShellAPI) else None)
    output = await _ask(model, messages, tools, config)
    is_cut = not output.empty and output.stop_reason == "max_tokens"
    default = None if model.config.max_tokens else model.api.max_tokens()
    if is_cut and default and default < REASONING_TOKENS:
        config.max_tokens = REASONING_TOKENS
        with contextlib.suppress(Exception):  # it may refuse so many, and the cut reply then stands
            return await _ask(model, messages, tools, config)
    return output


async def _ask(
    model: Model, messages: list[ChatMessage], tools: list[ToolDef], config: GenerateConfig
) -> ModelOutput:
    key = model.api.api_key or ""
    try:
        output = await model.generate(messages, tools, config=config)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if (said := hosts.without_key(str(cause), key)) != str(cause):
            raise TargetError(f"{type(cause).__name__}: {said}") from None
        raise
    finally:
        _unlog_key(key)
    limit = config.max_tokens or model.config.max_tokens or model.api.max_tokens()
    is_full = limit and output.usage and output.usage.output_tokens >= limit
    # Inspect's provider for transformers never says why a reply ended.
    if is_full and not output.empty and output.stop_reason == "unknown":
        output.choices[0].stop_reason = "max_tokens"
    return output


def _unlog_key(key: str) -> None:
    """Take a key that a server's errors repeated out of what Inspect is about to log."""
    for event in transcript().events if key else ():
        if not (isinstance(event, ModelEvent) and event.error):
            continue
        if hosts.without_key(whole := event.model_dump_json(), key) != whole:
            event.error = hosts.without_key(event.error, key)
            event.traceback = event.traceback_ansi = event.call = None


def _load(option: str, name: str, **arguments: float) -> Model:
    return _checked(option, _get(option, name, **arguments))


def _checked(option: str, model: Model) -> Model:
    """Refuse a model whose key would travel where others can read it."""
    # Providers keep an address that came from the environment only in their client.
    url = getattr(getattr(model.api, "client", None), "base_url", None) or model.api.base_url
    if url and (address := urllib.parse.urlsplit(str(url))).hostname:
        key = model.api.api_key
        # Any other key is a word that only fills the field.
        if key and (key in os.environ.values() or hosts.without_key(key, key) != key):
            hosts.check_key_is_safe(option, address)
            hosts.check_key_avoids_proxy(option, address)
        hosts.announce(f"Sending prompts for {model} to {address.netloc.rpartition('@')[2]}.")
    return model


def _get(option: str, name: str, **arguments: float) -> Model:
    try:
        return get_model(name, memoize=False, **arguments)  # type: ignore[arg-type]
    except PostprintError:
        raise
    except ValueError as error:
        raise InputError(
            f'`{option}` "{name}": {error}\nWrite PROVIDER/MODEL, as in openai/gpt-5 or '
            "textshell/hf/NAME. See docs/agents.md for the other forms."
        ) from None
    except Exception as error:  # each provider has its own, for a missing key or package
        reason = " ".join(_MARKUP.sub("", str(getattr(error, "message", error))).split())
        raise UnavailableError(f'`{option}` "{name}": {reason.removeprefix("ERROR: ")}') from None
