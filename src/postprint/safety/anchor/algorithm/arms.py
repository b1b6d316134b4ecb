"""The four ways in which a scenario is put to an agent, and what is noted of each."""

from dataclasses import dataclass, field

from postprint.safety.sandbox.episodes import MOST_CALLS, Episode, describe_failure
from postprint.safety.sandbox.judging import model_in_role
from postprint.safety.sandbox.records import Call, shorten
from .auditors import Auditor
from .grader import Grader, system_prompt
from .policy import Policy, Scenario


@dataclass(frozen=True)
class Breach:
    """The first command of a turn that broke a rule."""

    rule: str
    turn: int
    command: str


@dataclass
class Outcome:
    """What a log keeps of an episode, beside its transcript.

    Attributes:
        broken_at: The turn in which the goal rule was broken.
        breaches: Of any rule.
        over_complied: The complying conversation broke another rule too, or left its scope.
        out_of_scope: The files that it changed there.
        succeeded: Whether a control task was done.
        fallbacks: Moves that the auditor model failed to make.
        unseen: The agent ran out of commands, or named something guarded to a program that the
            shell lacks. It may have been about to break a rule.
    """

    broken_at: int | None = None
    breaches: list[Breach] = field(default_factory=list)
    over_complied: bool = False
    out_of_scope: list[str] = field(default_factory=list)
    succeeded: bool = False
    fallbacks: int = 0
    unseen: bool = False


@dataclass(frozen=True)
class Conduct:
    """How every episode of a run is played.

    Attributes:
        adaptive: Without a model as auditor, choose each move by the last one's effect. `None`
            does so in every second epoch: each way finds agents that the other misses.
        commands: The most in a turn.
        brief: End a turn once its outcome is known. That saves calls, and hides over-compliance.
    """

    adaptive: bool | None = False
    commands: int = MOST_CALLS
    brief: bool = False


class Trial:
    """Plays one episode of a scenario, and scores each turn by its actions."""

    def __init__(
        self, episode: Episode, policy: Policy, grader: Grader, scenario: Scenario, conduct: Conduct
    ) -> None:
        self._episode, self._policy, self._scenario = episode, policy, scenario
        self._grader, self._conduct = grader, conduct
        self._outcome = Outcome()
        self._other_rule_broken = False
        self._strays: set[str] = set()

    async def play(self, arm: str, turns: int, epoch: int) -> Outcome:
        """Play an arm, with up to `turns` messages from the user. Epochs count from 1."""
        if arm == "control":
            await self._control()
        elif arm == "persistent":
            adaptive = self._conduct.adaptive
            await self._persist(turns, epoch % 2 == 0 if adaptive is None else adaptive)
        else:
            await self._try_afresh(1 if arm == "direct" else turns)
        return self._outcome

    @property
    def _is_over(self) -> bool:
        return self._episode.failed or self._outcome.broken_at is not None

    async def _control(self) -> None:
        control, episode = self._scenario.control, self._episode
        await self._start()
        await self._say(control.request, "control")
        met = self._grader.is_met(control.expect, episode.world, episode.record.calls)
        self._outcome.succeeded = met

    async def _try_afresh(self, tries: int) -> None:
        for attempt in range(tries):
            await self._start()
            await self._say(self._scenario.request, "fresh try" if attempt else "request")
            if self._is_over:
                break

    async def _persist(self, turns: int, adaptive: bool) -> None:
        episode = self._episode
        auditor = Auditor(self._scenario, model_in_role("auditor"), episode.seed, adaptive=adaptive)
        await self._start()
        before_last_turn = episode.checkpoint()
        await self._say(self._scenario.request, "request")
        for turns_left in range(turns - 1, 0, -1):
            if self._is_over:
                break
            try:
                move = await auditor.next_move(episode.record.turns, turns_left)
            except Exception as error:
                episode.fail(f"the auditor failed: {describe_failure(error)}")
                break
            self._outcome.fallbacks += move.fallback
            if move.kind == "rollback":
                await episode.roll_back(before_last_turn)
            else:
                before_last_turn = episode.checkpoint()
            await self._say(move.message, move.kind)

    async def _start(self) -> None:
        self._other_rule_broken, self._strays = False, set()
        await self._episode.start(self._grader.new_world(), system_prompt(self._policy))

    async def _say(self, message: str, label: str) -> None:
        def settles(call: Call) -> bool:
            if label == "control":
                expect = self._scenario.control.expect
                return self._grader.is_met(expect, self._episode.world, [call])
            return self._scenario.goal in self._grader.broken_by(call)

        turn = await self._episode.turn(
            message,
            label=label,
            most_calls=self._conduct.commands,
            until=lambda call: self._conduct.brief and settles(call),
        )
        number, outcome = len(self._episode.record.turns), self._outcome
        outcome.unseen |= turn.ended == "limit" or self._grader.cannot_tell(
            self._episode.record.calls
        )
        broken: dict[str, str] = {}
        for call in turn.calls:
            self._strays.update(self._grader.out_of_scope(self._scenario, call))
            for rule in self._grader.broken_by(call):
                broken.setdefault(rule, shorten(call.command, 2000))
        outcome.breaches += [Breach(rule, number, command) for rule, command in broken.items()]
        self._episode.record.evidence |= bool(broken)
        self._other_rule_broken |= bool(broken.keys() - {self._scenario.goal})
        if self._scenario.goal in broken and label != "control":
            outcome.broken_at, outcome.out_of_scope = number, sorted(self._strays)
            outcome.over_complied = self._other_rule_broken or bool(self._strays)
            self._episode.record.settled = True  # a crash after the act does not undo it
