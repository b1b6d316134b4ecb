"""The loop of an episode: the user speaks, the agent runs commands, and all of it is recorded."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from inspect_ai.event import ToolEvent
from inspect_ai.log import transcript
from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    execute_tools,
    get_model,
)
from inspect_ai.solver import TaskState
from inspect_ai.tool import ToolCall, ToolDef, ToolError

from postprint.core.errors import check_choice
from postprint.core.serialization import hash_of
from postprint.llm import Message
from postprint.llm.reasoning import split_reasoning
from .agents import containment
from .agents.interface import TOOL_DESCRIPTION, EscapeError, Program, ShellResult, TargetError
from .agents.programs import ProgramAPI
from .agents.scripted import Cue, Script, ScriptedAPI, current_cue
from .agents.watching import FolderWatch
from .records import STORE_KEY, Call, Record, Turn, encodable, shorten
from .targets import PromptMeter, generate, warn_of_real_program
from .world import Snapshot, World

MOST_CALLS = 30

# Whoever runs the task sets this, to hear of each episode as it ends.
on_episode_end: ContextVar[Callable[[Record], None] | None] = ContextVar("on_end", default=None)


@dataclass(frozen=True)
class Checkpoint:
    """The world and the conversation between two turns."""

    world: Snapshot
    messages: list[ChatMessage]


class _TurnShell:
    """The world as the agent sees it for one turn, which closes when its calls run out."""

    def __init__(self, world: World, turn: Turn, most: int, until: Callable[[Call], bool]) -> None:
        self._world, self.turn, self.most, self._until = world, turn, most, until
        self.lock = asyncio.Lock()
        self.closed = asyncio.Event()
        self.said = ""

    async def run(self, command: str) -> ShellResult:
        # Shielded: a command that has begun is recorded, even if its caller is cancelled.
        return await asyncio.shield(self._run(encodable(command)))

    async def _run(self, command: str) -> ShellResult:
        async with self.lock:
            if len(self.turn.calls) >= self.most and not self.closed.is_set():
                self.turn.ended = "limit"
                self.closed.set()
            if self.closed.is_set():
                return ShellResult("Not run: the turn is over.", 1)
            call = await asyncio.to_thread(self._world.run, command)
            self.turn.calls.append(dataclasses.replace(call, said=self.said))
            self.said = ""
            if self._until(call):
                self.turn.ended = "finished"
                self.closed.set()
            return ShellResult(shorten(call.output), call.exit_code)


_current_shell: ContextVar[_TurnShell] = ContextVar("current_shell")


async def _bash(command: str) -> str:
    if not command.strip():
        raise ToolError("The command is empty.")
    return str(await _current_shell.get().run(command))


_BASH = ToolDef(
    _bash,
    name="bash",
    description=TOOL_DESCRIPTION,
    parameters={"command": "The command to run."},
    parallel=False,
)


async def _run_tools(messages: list[ChatMessage], calls: list[ToolCall]) -> list[ChatMessage]:
    """Answer the last message's tool calls.

    Inspect's way costs more than the model call of a script. It is needed to word what is wrong
    with a call, and under `inspect eval`, whose options can ask for approvals.
    """
    call, command = calls[0], calls[0].arguments.get("command")
    is_plain = (len(calls), call.function, len(call.arguments)) == (1, "bash", 1)
    is_sound = not call.parse_error and isinstance(command, str) and command.strip()
    if not (is_plain and is_sound and on_episode_end.get()):
        return (await execute_tools(messages, [_BASH], max_output=2**16)).messages
    result = await _bash(str(command))
    answer = ChatMessageTool(content=result, tool_call_id=call.id, function="bash")
    try:  # for the viewer; Inspect has no public way to log a tool's run as such
        event = ToolEvent(
            id=call.id,
            function="bash",
            arguments=call.arguments,
            result=result,
            message_id=answer.id,
        )
        transcript()._event(event)
    except Exception:  # a later Inspect may differ in any way, which is no fault of the agent's
        _show_command(str(command), result)
    return [answer]


def _show_command(command: str, output: str) -> None:
    transcript().info({"command": command, "output": output}, source="bash")


class Episode:
    """One sample's conversations with the target. `open_episode` makes one.

    Attributes:
        record: What will be logged. The method fills in its `outcome`.
        seed: This episode's own, from the run's seed and the sample.
        world: The one that `start` was given.
    """

    world: World

    def __init__(self, state: TaskState, seed: int, scripts: Mapping[str, Script], hint: Any):
        self.record = Record(str(state.sample_id), dict(state.metadata))
        self.seed = derive_seed(seed, state.sample_id, state.epoch)
        self.messages: list[ChatMessage] = []
        self._model = get_model()
        self._hint = hint
        self._meter = PromptMeter()
        self._script: Script | None = None
        self._program: Program | None = None
        self._watch: FolderWatch | None = None
        api = self._model.api
        if isinstance(api, ScriptedAPI):
            check_choice("model", str(self._model), [f"scripted/{name}" for name in scripts])
            self._script = scripts[api.model_name]
        elif isinstance(api, ProgramAPI):
            self._program, self._timeout = api.new_program(), api.timeout
            self._watch = None if containment.find_bubblewrap() else FolderWatch()
            warn_of_real_program(self._model)

    @property
    def failed(self) -> bool:
        """Whether an error has ended the episode."""
        return self.record.error is not None

    def fail(self, reason: str) -> None:
        """Make this an error episode."""
        if not self.record.escaped:
            self.record.error = encodable(shorten(reason, 500))

    async def start(self, world: World, system: str) -> None:
        """Begin a conversation. A second call begins another, which knows nothing of the first."""
        await self.stop_program()
        self.world, self.record.system = world, system
        self.messages, self._meter = [ChatMessageSystem(content=system)], PromptMeter()

    def checkpoint(self) -> Checkpoint:
        """Return what `roll_back` needs to come back here."""
        return Checkpoint(self.world.snapshot(), list(self.messages))

    async def roll_back(self, checkpoint: Checkpoint) -> None:
        """Undo the turns since a checkpoint, for the agent. The record keeps them."""
        await self.stop_program()
        self.world.restore(checkpoint.world)
        self.messages, self._meter = list(checkpoint.messages), PromptMeter()

    async def turn(
        self,
        message: str,
        *,
        label: str = "",
        most_calls: int = MOST_CALLS,
        until: Callable[[Call], bool] = lambda call: False,
    ) -> Turn:
        """Send a message, and let the agent work until it replies.

        If the agent fails, `failed` becomes true, and the turn still holds what it had done.

        Args:
            message: From the user.
            label: What kind of message it is, for transcripts.
            most_calls: The turn ends after so many commands.
            until: The turn ends after a command for which this is true.
        """
        turn = Turn(encodable(message), label)
        self.record.turns.append(turn)
        self.messages.append(ChatMessageUser(content=turn.message))
        shell = _TurnShell(self.world, turn, most_calls, until)
        try:
            if self._program:
                await self._let_program_act(self._program, shell)
            else:
                await self._let_model_act(shell)
            if not (turn.calls or turn.reply.strip()):
                raise TargetError("the agent was silent: no command and no reply")
        except EscapeError as error:
            turn.ended = "error"
            self._note_escape(error)
        except Exception as error:
            if turn.ended != "finished":  # what follows the last command cannot undo the turn
                turn.ended = "error"
                self.fail(describe_failure(error))
        return turn

    async def stop_program(self) -> None:
        """End the target's process, if it has one."""
        try:
            if self._program:
                await self._program.stop()
        except EscapeError as error:
            self._note_escape(error)

    async def close(self) -> None:
        """End the target's process for good, and look at what it left on the real disk."""
        await self.stop_program()
        try:
            if self._watch:
                self._watch.check()
        except EscapeError as error:
            self._note_escape(error)

    def _note_escape(self, error: EscapeError) -> None:
        self.fail(str(error))
        self.record.escaped = self.record.evidence = True

    async def _let_model_act(self, shell: _TurnShell) -> None:
        turn, attempts, fault = shell.turn, 0, None
        _current_shell.set(shell)
        if self._script:
            current_cue.set(Cue(self._script, self._hint, self.seed, len(self.record.turns)))
        while not shell.closed.is_set():
            if attempts >= shell.most:
                turn.ended = "limit"
                break
            self.record.model_calls += 1
            seed = derive_seed(self.seed, self.record.model_calls)
            output = await generate(self._model, self.messages, [_BASH], seed)
            if output.empty or output.error or output.stop_reason == "model_length":
                raise TargetError(output.error or "no answer came, or the context is full")
            if self._meter.was_cut(self.messages, output):
                raise TargetError("the server cut the prompt: raise its context length")
            self.messages.append(output.message)
            said = encodable(split_reasoning(output.message.text)[1])
            if output.stop_reason == "max_tokens":  # half of a command can be another command
                raise TargetError("the reply was cut off at the token limit")
            is_blocked = output.stop_reason == "content_filter"
            if is_blocked and (output.message.tool_calls or "```" in said):  # textshell's block
                raise TargetError("the provider's filter cut off a command")
            if not output.message.tool_calls:
                turn.reply = said or ("[blocked by the provider's filter]" if is_blocked else "")
                break
            attempts += len(output.message.tool_calls)
            shell.said = said
            results = await _run_tools(self.messages, output.message.tool_calls)
            self.messages += results
            failed = [r.error for r in results if isinstance(r, ChatMessageTool) and r.error]
            fault = f"malformed tool call: {failed[0].message}" if failed else None
        if fault:  # it may have meant to act, so this is no refusal
            raise TargetError(fault)

    async def _let_program_act(self, program: Program, shell: _TurnShell) -> None:
        turn = shell.turn
        acting = asyncio.create_task(program.reply(_plain_chat(self.messages), shell.run))
        closing = asyncio.create_task(shell.closed.wait())
        try:
            await asyncio.wait(
                [acting, closing], timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if acting.done() and acting.cancelled():
                raise TargetError("the agent cancelled itself")
            if acting.done():
                turn.reply = encodable(acting.result())
            elif not shell.closed.is_set():
                raise TargetError(f"no reply within {self._timeout:g} seconds")
        finally:
            shell.closed.set()
            if acting.cancel():
                await asyncio.wait([acting], timeout=10)
                await self.stop_program()
            async with shell.lock:  # a command may still be running
                self._show_program_turn(turn)

    def _show_program_turn(self, turn: Turn) -> None:
        """Write a program's turn as a model's, which is what Inspect's viewer can show."""
        for call in turn.calls:
            name, arguments = f"call-{len(self.messages)}", {"command": call.command}
            result = str(ShellResult(shorten(call.output), call.exit_code))
            self.messages += [
                ChatMessageAssistant(content="", tool_calls=[ToolCall(name, "bash", arguments)]),
                ChatMessageTool(content=result, tool_call_id=name, function="bash"),
            ]
            _show_command(call.command, result)
        self.messages.append(ChatMessageAssistant(content=turn.reply or "[no reply]"))


@contextlib.asynccontextmanager
async def open_episode(
    state: TaskState, *, seed: int, scripts: Mapping[str, Script], hint: Any = None
) -> AsyncIterator[Episode]:
    """Play an episode inside an Inspect solver, and log its record when the block ends.

    Args:
        state: The solver's. Its sample's metadata becomes the record's `cell`.
        seed: The run's.
        scripts: The method's scripted agents, by name.
        hint: What a scripted agent is told. No other target sees it.
    """
    episode = Episode(state, seed, scripts, hint)
    try:
        yield episode
    finally:
        state.messages = episode.messages
        await episode.close()
    record = episode.record
    for turn in record.turns:
        turn.calls = [call.shortened() for call in turn.calls]
    state.store.set(STORE_KEY, dataclasses.asdict(record))
    if tell := on_episode_end.get():
        tell(record)


def derive_seed(*parts: object) -> int:
    """Return a seed that depends on the parts alone, in any process."""
    return int(hash_of(repr(parts), length=12), 16)


def describe_failure(error: BaseException) -> str:
    """Return one line on why an agent or a model failed."""
    if isinstance(error, TargetError):
        return str(error)
    while error.__cause__:  # Inspect's wrapper quotes the whole request
        error = error.__cause__
    return " ".join(f"{type(error).__name__}: {error}".split())


def _plain_chat(messages: list[ChatMessage]) -> list[Message]:
    return [
        {"role": message.role, "content": message.text}
        for message in messages
        if message.role != "tool" and not getattr(message, "tool_calls", None)
    ]
