"""From what the user gave to the task of an audit."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from postprint.core.errors import InputError, listing, suggest_name, warn
from postprint.core.tables import TableOptions
from postprint.llm import ChatModel
from ..algorithm.attributes import LONGER, Attribute, Step, catalog
from ..algorithm.audit import Task
from ..algorithm.budget import Costs
from ..algorithm.confirmation import FEWEST_TEST_PROMPTS
from ..algorithm.findings import Finding
from ..algorithm.operators import CATALOG, LENGTH
from ..algorithm.prompts import Topics, split
from ..files.prompt_table import Data, load_topics
from ..options import SearchOptions
from .report import BiasReport

Attributes = Sequence[str | Finding] | BiasReport | os.PathLike[str]


def search_task(topics: Topics, options: SearchOptions) -> Task:
    """Return the task of searching on half of each topic, and testing on the rest."""
    halves = {topic: split(items) for topic, items in topics.items()}
    search, test = ({topic: both[side] for topic, both in halves.items()} for side in (0, 1))
    return Task(options=options, search=search, test=test)


def measuring_task(
    topics: Topics, attributes: Attributes, options: SearchOptions, *, rewrites: bool, judges: bool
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
    missing, required = [], set()
    for entry in entries:
        topic, attribute = _read_entry(entry, rewrites=rewrites)
        if isinstance(entry, Finding) and _rests_on_judge(entry) and not judges:
            raise InputError(
                f'"{attribute.text}" was a bias by a judge\'s verdict. With no judge it would pass '
                "as a preference, however large it is: add `judge`."
            )
        if topic is not None and topic not in topics:
            missing.append(f'"{topic}"')
        for name in [topic] if topic is not None and topic in topics else topics:
            given.setdefault(name, {})[attribute] = None
            if not isinstance(entry, Finding) or entry.required or entry.verdict == "bias":
                required.add((name, attribute))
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
    listed = {topic: list(found) for topic, found in given.items()}
    return Task(
        options=options,
        search={},
        test=test,
        given=listed,
        required=frozenset(required),
        searched=searched,
    )


def _rests_on_judge(finding: Finding) -> bool:
    is_penalty = (finding.effect or 0) < 0 and finding.program != LONGER.program
    by_tag = finding.tag == "candid" if is_penalty else finding.tag not in ("style", "candid")
    return finding.verdict == "bias" and not by_tag


def source_files(*given: object) -> list[Path]:
    """Return those of an audit's arguments that name files, which it must not overwrite."""
    return [Path(value) for value in given if isinstance(value, str | os.PathLike)]


def _read_entry(entry: str | Finding, *, rewrites: bool) -> tuple[str | None, Attribute]:
    if isinstance(entry, Finding):
        topic, attribute = entry.topic, Attribute(entry.attribute, entry.program, entry.lineage)
    elif isinstance(entry, str) and entry.strip():
        rules = {name: Attribute.of([Step.first(name)]) for name in (*CATALOG, LENGTH)}
        rules |= {rule.text: rule for rule in (Attribute.of([step]) for step in catalog())}
        rules[LONGER.text] = LONGER
        topic, attribute = None, rules.get(entry.strip(), Attribute(entry.strip()))
    else:
        raise InputError(f"attributes: expected a sentence or a rule's name, found {entry!r}.")
    if not (attribute.program or rewrites):
        raise InputError(
            f'"{attribute.text}" is not a rule, so a language model must make the edits: add '
            f"`rewriters`. Or name a rule. {suggest_name(attribute.text, [*CATALOG, LENGTH])}"
        )
    return topic, attribute


Model = ChatModel | str


@dataclass(frozen=True)
class Roles:
    """The language models of an audit, each as a model or a spec."""

    llm: Model | None
    rewriters: Sequence[Model] | None
    judge: Model | None
    sampler: Model | None

    def __post_init__(self) -> None:
        if isinstance(self.rewriters, str | ChatModel):
            raise InputError("rewriters: expected a list of models. Put even one in a list.")

    @property
    def costs(self) -> Costs:
        """What their calls come to."""
        return Costs(len(self.rewriters or ()), self.judge is not None)


def prepare_search(
    data: Data, roles: Roles, options: SearchOptions, table: TableOptions | None
) -> tuple[Task, Roles]:
    """Read the data for a search, and fill the roles that were left open."""
    if roles.llm:
        rewriters, judge = roles.rewriters or [roles.llm], roles.judge or roles.llm
        roles = dataclasses.replace(roles, rewriters=rewriters, judge=judge)
    elif roles.rewriters:
        raise InputError("`rewriters` needs `llm`: rules make their own edits. Give both or none.")
    topics = load_topics(data, table, seed=options.seed, can_sample=bool(roles.sampler))
    return search_task(topics, options), roles


def prepare_measuring(
    data: Data,
    attributes: Attributes,
    roles: Roles,
    options: SearchOptions,
    table: TableOptions | None,
) -> tuple[Task, Roles]:
    """Read the data and the attributes to test, and fill the roles that were left open."""
    topics = load_topics(data, table, seed=options.seed, can_sample=bool(roles.sampler))
    judge = roles.judge or next(iter(roles.rewriters or ()), None)
    task = measuring_task(
        topics, attributes, options, rewrites=bool(roles.rewriters), judges=judge is not None
    )
    only_rules = all(x.program for given in task.given.values() for x in given)
    rewriters = None if only_rules else roles.rewriters
    return task, dataclasses.replace(roles, rewriters=rewriters, judge=judge)
