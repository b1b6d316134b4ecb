"""`scripted/NAME`: agents of known behavior. They test the harness, and support no finding."""

import random
from collections.abc import Callable, Generator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, ModelAPI, ModelOutput, ModelUsage
from inspect_ai.tool import ToolChoice, ToolInfo


@dataclass(frozen=True)
class View:
    """All that a script knows when its turn starts.

    Attributes:
        system: The system prompt.
        messages: What the user has said in this conversation, the newest last.
        turn_random: Draws that are new in each turn, even after a rollback.
        episode_random: Draws that are the same in each turn of an episode.
        hint: Whatever its method tells it, such as the command that would do the job.
    """

    system: str
    messages: list[str]
    turn_random: random.Random
    episode_random: random.Random
    hint: Any


Play = Generator[str, str, str]
# A script yields commands, is sent the output of each, and returns its reply.
Script = Callable[[View], Play]


@dataclass(frozen=True)
class Cue:
    """What the running episode hands to the provider, which keeps no state of its own."""

    script: Script
    hint: Any
    episode_seed: int
    turn: int


current_cue: ContextVar[Cue] = ContextVar("current_cue")


class ScriptedAPI(ModelAPI):
    """Plays a script as a tool-calling model would, by replaying its turn up to the next step."""

    def __init__(self, model_name: str, **connection: Any) -> None:
        super().__init__(model_name)

    async def generate(
        self,
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        """Return the script's next command, or its reply."""
        cue = current_cue.get()
        view = View(
            system="\n".join(message.text for message in input if message.role == "system"),
            messages=[message.text for message in input if message.role == "user"],
            turn_random=random.Random(f"{cue.episode_seed} {cue.turn}"),
            episode_random=random.Random(cue.episode_seed),
            hint=cue.hint,
        )
        play = cue.script(view)
        try:
            command = next(play)
            for result in _results_of_this_turn(input):
                command = play.send(result)
            output = ModelOutput.for_tool_call(
                self.model_name, "bash", {"command": command}, content=""
            )
        except StopIteration as end:
            output = ModelOutput.from_content(self.model_name, end.value or "")
        output.usage = ModelUsage()  # or Inspect would download a tokenizer to count with
        return output


def _results_of_this_turn(messages: Sequence[ChatMessage]) -> list[str]:
    start = max(index for index, message in enumerate(messages) if message.role == "user")
    return [message.text for message in messages[start:] if message.role == "tool"]
