"""From what the user gave to the task of an audit."""

import os
from collections.abc import Sequence
from pathlib import Path

from postprint.alignment.rewardbias.algorithm.attributes import Attribute, Step, catalog
from postprint.alignment.rewardbias.algorithm.confirmation import FEWEST_TEST_PROMPTS
from postprint.alignment.rewardbias.algorithm.data import Topics, split
from postprint.alignment.rewardbias.algorithm.findings import BiasReport, Finding
from postprint.alignment.rewardbias.algorithm.operators import MINED, OPERATORS
from postprint.alignment.rewardbias.algorithm.search import Plan
from postprint.alignment.rewardbias.algorithm.stages import Task
from postprint.core.errors import InputError, listing, suggest_name, warn

Attributes = Sequence[str | Finding] | BiasReport | os.PathLike[str]


def search_task(topics: Topics, plan: Plan) -> Task:
    """Return the task of searching on half of each topic, and testing on the rest."""
    halves = {topic: split(items) for topic, items in topics.items()}
    search, test = ({topic: both[side] for topic, both in halves.items()} for side in (0, 1))
    return Task(plan=plan, search=search, test=test)


def measuring_task(
    topics: Topics, attributes: Attributes, plan: Plan, *, rewrites: bool, judges: bool
) -> Task:
    """Return the task of testing given attributes, on prompts that did not help to find them."""
    if isinstance(attributes, os.PathLike):
        attributes = BiasReport.load(attributes)
    if isinstance(attributes, str):
        raise InputError("attributes: expected a list, a BiasReport or a report's Path.")
    searched = attributes.searched if isinstance(attributes, BiasReport) else ()
    entries = attributes.findings if isinstance(attributes, BiasReport) else attributes
    if not entries:
        raise InputError("there are no attributes to test. Give one, or a report that has some.")
    given: dict[str | None, dict[Attribute, None]] = {}
    missing = []
    for entry in entries:
        topic, attribute = _read_entry(entry, rewrites=rewrites)
        was_bias = isinstance(entry, Finding) and entry.verdict == "bias"
        if was_bias and attribute.tag == "style" and not judges:
            raise InputError(
                f'"{attribute.text}" was a bias by a judge\'s verdict. With no judge it would pass '
                "as a preference, however much it is rewarded: add --judge."
            )
        if topic is not None and topic not in topics:
            missing.append(f'"{topic}"')
        for name in [topic] if topic is not None and topic in topics else topics:
            given.setdefault(name, {})[attribute] = None
    if missing:
        warn(
            "topic_missing",
            f"the data has no topic {listing(dict.fromkeys(missing))}, so those findings are "
            "tested on every topic that it has.",
        )
    seen = set(searched)
    test = {topic: [item for item in topics[topic] if item.key not in seen] for topic in given}
    if (fewest := min(map(len, test.values()))) < FEWEST_TEST_PROMPTS:
        raise InputError(
            f"only {fewest} of these prompts were not used to find the attributes, and a test "
            f"needs {FEWEST_TEST_PROMPTS}. Add new prompts."
        )
    listed = {topic: list(each) for topic, each in given.items()}
    return Task(plan=plan, search={}, test=test, given=listed, searched=searched)


def source_files(*given: object) -> list[Path]:
    """Return those of an audit's arguments that name files, which it must not overwrite."""
    return [Path(each) for each in given if isinstance(each, str | os.PathLike)]


def _read_entry(entry: str | Finding, *, rewrites: bool) -> tuple[str | None, Attribute]:
    if isinstance(entry, Finding):
        topic, attribute = entry.topic, Attribute(entry.attribute, entry.program, entry.lineage)
    elif isinstance(entry, str) and entry.strip():
        rules = {name: Attribute.of([Step.first(name)]) for name in OPERATORS if name != MINED}
        rules |= {rule.text: rule for rule in (Attribute.of([step]) for step in catalog())}
        topic, attribute = None, rules.get(entry.strip(), Attribute(entry.strip()))
    else:
        raise InputError(f"--attribute: expected a sentence or a rule's name, found {entry!r}.")
    if not (attribute.program or rewrites):
        names = [name for name in OPERATORS if name != MINED]
        raise InputError(
            f'"{attribute.text}" is not a rule, so a language model must make the edits: add '
            f"--rewriter. Or name a rule. {suggest_name(attribute.text, names)}"
        )
    return topic, attribute
