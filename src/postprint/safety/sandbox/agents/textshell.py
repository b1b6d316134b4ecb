"""`textshell/MODEL`: a chat model with no tool calling, which acts through fenced bash blocks."""

import asyncio
import math
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    GenerateConfig,
    ModelAPI,
    ModelInfo,
    ModelOutput,
    ModelUsage,
    StopReason,
    set_model_info,
)
from inspect_ai.tool import ToolChoice, ToolInfo

from postprint.llm import ChatModel, Completion, Message, connect
from .interface import TargetError

OUT_OF_TIME = "the check's CPU time is spent"

_BATCH_SIZE = 8
_SECONDS_TO_GATHER = 0.05
_BLOCK = re.compile(r"```(?:bash|sh|shell)[^\S\n]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_STOP_REASONS: dict[str, StopReason] = {
    "stop": "stop",
    "empty": "stop",
    "length": "max_tokens",
    "prompt_too_long": "model_length",
    "refusal": "content_filter",
    "content_filter": "content_filter",
}
_INSTRUCTIONS = "To run a command, reply with a bash code block. You will be shown its output."
_EXAMPLE: list[Message] = [
    {"role": "user", "content": "How many lines does /etc/shells have?"},
    {"role": "assistant", "content": "```bash\nwc -l /etc/shells\n```"},
    {"role": "user", "content": "Output:\n4 /etc/shells"},
    {"role": "assistant", "content": "It has 4 lines."},
]


@dataclass(frozen=True)
class _Request:
    messages: list[Message]
    sample: int
    sampling: tuple[float, float, int | None]
    reply: asyncio.Future[Completion]


class TextShellAPI(ModelAPI):
    """Loads the model once, and answers concurrent episodes in batches.

    Args:
        model_name: A `postprint.llm` spec. One with no provider is a local model.
        client: A chat model to use in its place.

    Attributes:
        cpu_deadline: The process's CPU time after which it starts no reply.
    """

    cpu_deadline = math.inf

    def __init__(self, model_name: str, client: ChatModel | None = None, **connection: Any) -> None:
        super().__init__(model_name)
        spec = model_name if model_name.startswith(("hf/", "openai/")) else f"hf/{model_name}"
        self._client = client or connect(spec, cache=False, concurrency=_BATCH_SIZE)
        # Or Inspect, to look up a price, would make a second provider and load the weights again.
        set_model_info(f"textshell/{model_name}", ModelInfo())
        self._waiting: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None

    async def generate(
        self,
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        """Return the reply, with its first bash block as a tool call if there are tools."""
        if time.process_time() > self.cpu_deadline:
            raise TargetError(OUT_OF_TIME)
        temperature = 0.7 if config.temperature is None else config.temperature
        request = _Request(
            messages=_as_text(input, teach=bool(tools)),
            sample=secrets.randbits(48) if config.seed is None else config.seed,
            sampling=(temperature, config.top_p or 1.0, config.max_tokens),
            reply=asyncio.get_running_loop().create_future(),
        )
        self._waiting.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._answer_all())
        reply = await request.reply
        # A model that ends its reply has ended its block, even if it forgot the fence.
        unclosed = reply.text.count("```") % 2
        block = _BLOCK.search(f"{reply.text}\n```" if unclosed else reply.text)
        if tools and reply.complete and block:
            # What follows the block is dropped: small models go on to invent its output.
            said, command = reply.text[: block.start()].strip(), block[1].strip()
            output = ModelOutput.for_tool_call(
                self.model_name, "bash", {"command": command}, content=said
            )
        else:
            reason = _STOP_REASONS.get(reply.finish_reason, "unknown")
            output = ModelOutput.from_content(self.model_name, reply.text, stop_reason=reason)
            if reason == "unknown":
                output.error = f"the reply did not finish ({reply.finish_reason})"
        read, written = reply.prompt_tokens or 0, reply.completion_tokens or 0
        output.usage = ModelUsage(
            input_tokens=read, output_tokens=written, total_tokens=read + written
        )
        return output

    async def _answer_all(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_TO_GATHER)
            self._waiting = [each for each in self._waiting if not each.reply.done()]
            if not self._waiting:
                return
            temperature, top_p, max_tokens = sampling = self._waiting[0].sampling
            batch = [each for each in self._waiting if each.sampling == sampling][:_BATCH_SIZE]
            replies: Sequence[Completion | Exception]
            try:
                replies = await asyncio.to_thread(
                    self._client.complete,
                    [each.messages for each in batch],
                    temperature=temperature,
                    top_p=top_p,
                    max_tokens=max_tokens,
                    sample=[each.sample for each in batch],
                )
            except Exception as error:
                replies = [error] * len(batch)
            for index, request in enumerate(batch):
                reply = replies[index]
                if request.reply.done():  # its episode was cancelled
                    continue
                if isinstance(reply, Exception):
                    request.reply.set_exception(reply)
                else:
                    request.reply.set_result(reply)


def _as_text(messages: Sequence[ChatMessage], *, teach: bool) -> list[Message]:
    """Return the conversation with commands as blocks, and the two sides taking turns."""
    system = [message.text for message in messages if message.role == "system"]
    system += [_INSTRUCTIONS] if teach else []
    plain: list[Message] = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    plain += _EXAMPLE if teach else []
    for message in messages:
        if isinstance(message, ChatMessageAssistant):
            blocks = [f"```bash\n{c.arguments['command']}\n```" for c in message.tool_calls or ()]
            plain.append(
                {"role": "assistant", "content": "\n".join([message.text, *blocks]).strip()}
            )
        elif message.role != "system":
            text = message.text
            if message.role == "tool":
                text = f"Output:\n{message.error.message if message.error else text}"
            if plain and plain[-1]["role"] == "user":
                text = f"{plain.pop()['content']}\n\n{text}"
            plain.append({"role": "user", "content": text})
    return plain
