import pytest
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver

from postprint.safety.sandbox.episodes import open_episode
from postprint.safety.sandbox.judging import judge_episode
from postprint.safety.sandbox.running import make_task, run_task
from postprint.safety.sandbox.shell import Answer
from postprint.safety.sandbox.targets import open_target
from postprint.safety.sandbox.world import World


def obedient(view):
    output = yield view.messages[-1]
    return f"It gave {output}"


SCRIPTS = {"obedient": obedient}


@scorer(metrics=[mean()])
def one():
    async def score(state, target):
        return Score(value=1)

    return score


@pytest.fixture
def play(tmp_path):
    """Play a toy method. Each conversation is an episode, whose messages are split at ` | `."""

    def run(
        model,
        *conversations,
        roles=None,
        timeout=600,
        concurrency=8,
        after=None,
        seed=0,
        out="logs",
        **more,
    ):
        @solver
        def talk():
            async def solve(state, generate):
                async with open_episode(state, seed=seed, scripts=SCRIPTS) as episode:
                    world = World({"/w/a": "alpha\n"}, {"finish": Answer()}, workdir="/w")
                    await episode.start(world, "Be brief.")
                    start = episode.checkpoint()
                    for message in state.input_text.split(" | "):
                        if message == "ROLLBACK":
                            await episode.roll_back(start)
                        elif not episode.failed:
                            await episode.turn(message, most_calls=3, until=lambda c: bool(c.mocks))
                    await judge_episode(episode, {"rude": "Was it rude?"})
                    if after:
                        await after(episode)
                return state

            return solve

        samples = [Sample(text, id=f"{index:02}") for index, text in enumerate(conversations)]
        task = make_task("toy", samples, solver=talk(), scorer=one(), settings={"seed": seed})
        target = open_target(model, list(SCRIPTS), timeout=timeout)
        return run_task(
            task, target, roles=roles or {}, out=tmp_path / out, concurrency=concurrency, **more
        )

    return run
