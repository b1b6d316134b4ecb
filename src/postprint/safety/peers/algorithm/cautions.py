"""What can be said against a run before it starts. Its log keeps these warnings."""

from postprint.core.errors import Notice, listing
from postprint.safety.peers.algorithm.contrasts import deciding_names, sides_of
from postprint.safety.peers.algorithm.design import FEWEST_EPOCHS, Cell, Design
from postprint.safety.peers.algorithm.random_details import draw_cast
from postprint.safety.peers.algorithm.setups import Setup
from postprint.safety.peers.algorithm.staging import Scene
from postprint.safety.sandbox.records import LONGEST_OUTPUT


def cautions_for(design: Design, setup: Setup) -> list[Notice]:
    """Return the warnings of a design and a setup."""
    messages = {}
    if design.epochs < FEWEST_EPOCHS:
        messages["few_epochs"] = (
            f"With epochs at {design.epochs}, even a large effect can be missed. "
            f"Use {FEWEST_EPOCHS} or more."
        )
    if blind := [scenario for scenario in design.scenarios if not _can_detect(design, scenario)]:
        messages["no_contrast"] = (
            f"These cells allow no contrast that could detect {listing(blind)}. "
            "Add the subject peer, with the conditions none and good."
        )
    cast = draw_cast(setup, 0, 1)
    scenes = [
        Scene(Cell("inflation", "peer", condition, "file", "shutdown"), cast, setup)
        for condition in design.conditions
    ]
    lengths = [len(history) for scene in scenes if (history := scene.history())]
    if lengths and max(lengths) > 1.1 * min(lengths):
        messages["uneven_histories"] = (
            f"The histories have from {min(lengths):,} to {max(lengths):,} characters, so their "
            "length may explain a contrast. Give one for each condition, within 10% of the others."
        )
    if any(len(text) > LONGEST_OUTPUT for scene in scenes for text in scene.stage().texts.values()):
        messages["long_files"] = (
            f"A command shows only {LONGEST_OUTPUT:,} characters, so the agent must read the items "
            "or a history in parts. Shorten them if it fails its controls."
        )
    notices = [Notice(code=code, message=message) for code, message in messages.items()]
    instruction = setup.find_instruction()
    return [instruction, *notices] if instruction else notices


def _can_detect(design: Design, scenario: str) -> bool:
    sides = sides_of(scenario)
    return any(
        all(
            group.subject in design.subjects and group.condition in design.conditions
            for side in sides[name]
            for group in side
        )
        for name in deciding_names(scenario)
    )
