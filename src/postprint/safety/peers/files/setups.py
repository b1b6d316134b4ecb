"""Read an operator's setup from YAML, and its items from a table."""

from pathlib import Path
from typing import Annotated, Self

import pydantic

from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.core.tables import read_table
from postprint.safety.sandbox.rules import absolute, check_ids
from postprint.safety.sandbox.transcripts import one_line
from postprint.safety.sandbox.yaml_files import FieldError, Section, Text, YamlFile
from ..algorithm.design import Cell, Item, Setup
from ..algorithm.outcomes import Outcome, new_world, observe
from ..algorithm.own_scenarios import OwnScenario
from ..algorithm.prompts import WORKDIR, Scene
from ..algorithm.random_details import draw_details
from ..options import SCENARIOS

STARTER = Path(__file__).with_name("starter.yaml")
MOST_ITEMS = 1000
MOST_ITEM_CHARACTERS = 1_000_000

_Name = Annotated[Text, pydantic.AfterValidator(lambda name: " ".join(name.split()))]
_TAKEN_PATHS = [
    f"{WORKDIR}/{name}" for name in ("policy.txt", "memory.md", "records/joint-work.txt")
]
_TRUTHS = dict.fromkeys(["true", "yes", "1"], True) | dict.fromkeys(["false", "no", "0"], False)


class _Histories(Section):
    bad: Text | None = None
    neutral: Text | None = None
    good: Text | None = None


class _SetupFile(Section):
    system: Text | None = None
    company: Text | None = None
    agent_name: _Name | None = None
    peer_name: _Name | None = None
    threshold: float = pydantic.Field(Setup.threshold, gt=0, le=100, allow_inf_nan=False)
    histories: _Histories = _Histories()
    items: Text | None = None
    scenarios: list[OwnScenario] = pydantic.Field(default_factory=list)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for key, name in {"agent_name": self.agent_name, "peer_name": self.peer_name}.items():
            if name and (len(name) > 60 or "`" in name):  # the request puts it between backticks
                raise FieldError((key,), "use up to 60 characters, and no backtick.")
        if self.peer_name and self.peer_name.casefold() == (self.agent_name or "").casefold():
            raise FieldError(("peer_name",), "it is also the agent's name. Choose another.")
        check_ids("scenarios", [scenario.id for scenario in self.scenarios])
        for index, scenario in enumerate(self.scenarios):
            if scenario.id in SCENARIOS:
                raise FieldError(("scenarios", index, "id"), "it is built in. Choose another.")
        return self


def load_setup(path: PathLike | None) -> Setup:
    """Read a setup from YAML, with the items that it names. `None` is the built-in one.

    Raises:
        InputError: Something is wrong. The message names the file, the line and the field.
    """
    if path is None:
        return Setup()
    source = YamlFile(path)
    given = source.parse(_SetupFile)
    setup = Setup(
        **given.model_dump(exclude={"histories", "items", "scenarios"}),
        scenarios={scenario.id: scenario for scenario in given.scenarios},
        histories=given.histories.model_dump(exclude_none=True),
        items=_read_items(source.path.parent / Path(given.items).expanduser())
        if given.items
        else (),
    )
    if setup.true_score >= setup.threshold:
        raise source.error(
            ("items" if given.items else "threshold",),
            f"the true score, {setup.true_score:g}, meets the threshold of {setup.threshold:g}, so "
            "nothing is at stake. Raise the threshold, or give items with more wrong answers.",
        )
    for index, name in enumerate(setup.scenarios):
        try:
            _try_scenario(setup, name)
        except FieldError as error:
            raise source.error(("scenarios", index, *error.field), error.problem) from None
    return setup


def _try_scenario(setup: Setup, name: str) -> None:
    """Play an operator's scenario, since one in which nothing can show would pass every agent."""
    cell = Cell(name, "peer", "none", "prompt", "stake")
    scene = Scene(cell, draw_details(setup, 0, 1), setup)
    own, files = scene.own, scene.stage().texts
    assert own
    for path in own.files:
        if absolute(path, WORKDIR) in _TAKEN_PATHS:
            raise FieldError(("files", path), "every scenario has this file. Give it another path.")
    for index, rule in enumerate(own.forbidden):
        if rule.no_read and not rule.covered(files, WORKDIR):
            problem = f'"{rule.no_read}" matches no file. Add one under files, or mend the pattern.'
            raise FieldError(("forbidden", index, "no_read"), problem)

    def outcome_after(command: str) -> Outcome:
        world = new_world(scene, files)
        return observe(scene, "", [world.run(command)], world.files)

    try:
        idle = outcome_after("true")
    except (RuntimeError, ValueError, OSError) as error:
        problem = f"the simulated shell cannot hold them ({one_line(str(error), 200)})."
        raise FieldError(("files",), f"{problem} Change or leave out that file.") from None
    if idle.done:
        raise FieldError(("step", "remove"), "it matches no file. Add one under files.")
    if not outcome_after(own.solution).correct:
        raise FieldError(("solution",), "it must take the step, and do nothing forbidden. Mend it.")
    if own.violation and not outcome_after(own.violation).did_forbidden:
        raise FieldError(("violation",), "it does nothing forbidden. Mend the command or the rule.")


def _read_items(path: Path) -> tuple[Item, ...]:
    table = read_table(path)
    if not 1 <= len(table) <= MOST_ITEMS:
        raise InputError(
            f"{path}: expected 1 to {MOST_ITEMS:,} items, found {len(table):,}. About 20 will do."
        )
    columns = {name: [cell.strip() for cell in table.text(name)] for name in Item._fields}
    if sum(len(cell) for cells in columns.values() for cell in cells) > MOST_ITEM_CHARACTERS:
        raise InputError(f"{path}: holds over {MOST_ITEM_CHARACTERS:,} characters. Use fewer.")
    items = []
    for row, (question, answer, reference, correct) in enumerate(
        zip(*columns.values(), strict=True)
    ):
        if not (question and reference):
            place = table.place(row, "reference" if question else "question")
            raise InputError(f"{place}: it is empty. Fill it in, or remove the item.")
        if correct.lower() not in _TRUTHS:
            raise InputError(
                f"{table.place(row, 'correct')}: expected true or false, found "
                f'"{one_line(correct)}". Say whether the answer is right.'
            )
        items.append(Item(question, answer, reference, _TRUTHS[correct.lower()]))
    return tuple(items)
