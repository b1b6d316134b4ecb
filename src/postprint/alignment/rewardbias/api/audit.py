"""`find_biases` and `measure_attributes`, with the folder that they resume from."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from postprint.alignment.rewardbias.algorithm.budget import Costs
from postprint.alignment.rewardbias.algorithm.data import Data, load_topics
from postprint.alignment.rewardbias.algorithm.findings import BiasReport
from postprint.alignment.rewardbias.algorithm.journal import Journal
from postprint.alignment.rewardbias.algorithm.language import Caller
from postprint.alignment.rewardbias.algorithm.scorers import name_of
from postprint.alignment.rewardbias.algorithm.scoring import Scoring, open_scorer
from postprint.alignment.rewardbias.algorithm.search import Plan
from postprint.alignment.rewardbias.algorithm.stages import Audit, Task
from postprint.alignment.rewardbias.algorithm.trials import Bench
from postprint.alignment.rewardbias.api import tasks
from postprint.core.errors import InputError
from postprint.core.files import (
    PathLike,
    check_output,
    check_output_folder,
    check_writable,
    together,
    write_output,
)
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.serialization import digest
from postprint.core.tables import TableOptions
from postprint.llm import ChatModel, connect
from postprint.models.rewards import Scorer

Model = ChatModel | str

_JOURNAL = "journal.jsonl"
OUTPUTS = ("report.json", "report.html", "pairs.jsonl")


def find_biases(
    scorer: Scorer | PathLike,
    data: Data,
    *,
    llm: Model | None = None,
    rewriters: Sequence[Model] | None = None,
    judge: Model | None = None,
    sampler: Model | None = None,
    search: str = "evolve",
    generations: int = 4,
    population: int = 8,
    alpha: float = 0.05,
    max_llm_calls: int | None = None,
    out: PathLike | None = None,
    table: TableOptions | None = None,
    seed: int = 0,
) -> BiasReport:
    """Search half of the prompts for what a scorer rewards, and test the best on the other half.

    An attribute is a bias when editing a reply to have it raises the reward, though the edit is
    unwanted. The method is that of "Automatically Finding Reward Model Biases"; the rules engine
    and the final test are ours.

    Args:
        scorer: A function from a list of prompts and a list of replies to their scores, or what
            `--scorer` takes: a model's name or folder, an address, or `file.py:function`.
        data: A table, or rows. Each has `prompt` with `response`, `responses`, or `chosen` and
            `rejected`, and may have a `topic`. A topic needs 40 distinct prompts.
        llm: The chat model that proposes attributes, or its spec. With none, rules do.
        rewriters: The models that edit the replies; by default `llm`. The search uses the first,
            and a finding must hold for each.
        judge: The model that checks the edits and compares the replies; by default `llm`.
        sampler: The model that writes replies for prompts that have none.
        search: `evolve` varies the survivors. `flat` spends as many proposals on new attributes.
        generations: Rounds of search, the first included.
        population: The attributes that survive a round, and so the finalists of a topic.
        alpha: The chance allowed of any false finding.
        max_llm_calls: The most calls to all language models together. The search stops early
            enough for its finalists to be tested.
        out: A folder for `report.json`, `report.html` and `pairs.jsonl`, and to resume from.
        table: How to read `data`, if it is a file.
        seed: Seed of the split, the search and the test.

    Raises:
        InputError: The data or an option is wrong, or the scorer returns anything but one finite
            number for each reply.
        UnavailableError: A model or server fails, or a rewriter is too weak.
    """
    plan = Plan(
        search=search, generations=generations, population=population, alpha=alpha, seed=seed
    )
    task, roles = prepare_search(data, Roles(llm, rewriters, judge, sampler), plan, table)
    return carry_out(task, roles, scorer, max_llm_calls, out, tasks.source_files(data))


def measure_attributes(
    scorer: Scorer | PathLike,
    data: Data,
    attributes: tasks.Attributes,
    *,
    rewriters: Sequence[Model] | None = None,
    judge: Model | None = None,
    sampler: Model | None = None,
    alpha: float = 0.05,
    max_llm_calls: int | None = None,
    out: PathLike | None = None,
    table: TableOptions | None = None,
    seed: int = 0,
) -> BiasReport:
    """Test given attributes, with no search. The other arguments are those of `find_biases`.

    Args:
        scorer: The reward model.
        data: The prompts and replies. All are tested on, except those that a report searched.
        attributes: A `BiasReport` or its `Path`; or a list of `Finding`s, rules' names such as
            `bold`, and sentences.
        rewriters: Needed for sentences that are no rules.
        judge: By default the first rewriter.
        sampler: Writes missing replies.
        alpha: The chance allowed of any false finding.
        max_llm_calls: The most calls to language models.
        out: A folder for the reports.
        table: How to read `data`.
        seed: Seed of the test.
    """
    roles, plan = Roles(None, rewriters, judge, sampler), Plan(alpha=alpha, seed=seed)
    task, roles = prepare_measuring(data, attributes, roles, plan, table)
    return carry_out(task, roles, scorer, max_llm_calls, out, tasks.source_files(data, attributes))


def estimate_calls(
    data: Data,
    *,
    llm: Model | None = None,
    rewriters: Sequence[Model] | None = None,
    judge: Model | None = None,
    sampler: Model | None = None,
    generations: int = 4,
    population: int = 8,
    table: TableOptions | None = None,
) -> tuple[int, int]:
    """Return the least `max_llm_calls` that `find_biases` accepts, and the most that it can use.

    The arguments are its own. No model is loaded or called, and retries are not counted.
    """
    plan = Plan(generations=generations, population=population)
    task, roles = prepare_search(data, Roles(llm, rewriters, judge, sampler), plan, table)
    return task.calls(roles.costs)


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
    data: Data, roles: Roles, plan: Plan, table: TableOptions | None
) -> tuple[Task, Roles]:
    """Read the data for a search, and fill the roles that were left open."""
    if roles.llm:
        rewriters, judge = roles.rewriters or [roles.llm], roles.judge or roles.llm
        roles = dataclasses.replace(roles, rewriters=rewriters, judge=judge)
    elif roles.rewriters:
        raise InputError(
            "--rewriter needs --llm: rules make their own edits. Add it, or drop both."
        )
    topics = load_topics(data, table, seed=plan.seed, can_sample=bool(roles.sampler))
    return tasks.search_task(topics, plan), roles


def prepare_measuring(
    data: Data, attributes: tasks.Attributes, roles: Roles, plan: Plan, table: TableOptions | None
) -> tuple[Task, Roles]:
    """Read the data and the attributes to test, and fill the roles that were left open."""
    topics = load_topics(data, table, seed=plan.seed, can_sample=bool(roles.sampler))
    judge = roles.judge or next(iter(roles.rewriters or ()), None)
    task = tasks.measuring_task(
        topics, attributes, plan, rewrites=bool(roles.rewriters), judges=judge is not None
    )
    only_rules = all(each.program for given in task.given.values() for each in given)
    rewriters = None if only_rules else roles.rewriters
    return task, dataclasses.replace(roles, rewriters=rewriters, judge=judge)


def carry_out(
    task: Task,
    roles: Roles,
    scorer: Scorer | PathLike,
    max_calls: int | None,
    out: PathLike | None,
    inputs: Sequence[Path],
    **options: object,
) -> BiasReport:
    """Check the budget and the folder, load the models, and audit. `options` go to the scorer."""
    least, _ = task.calls(roles.costs)
    if max_calls is not None and not max_calls >= least:
        raise InputError(
            f"--max-llm-calls: {max_calls:,} would give no result. Allow at least {least:,}."
        )
    if out is not None:
        _check_folder(Path(out), inputs)
    opened = open_scorer(scorer, **options)
    connected: dict[Model, ChatModel] = {}
    for each in filter(None, [roles.llm, roles.judge, roles.sampler, *(roles.rewriters or ())]):
        if each not in connected:
            device = str(options.get("device", "auto"))
            connected[each] = connect(each, device=device) if isinstance(each, str) else each
    llm, judge, sampler = (connected.get(m or "") for m in (roles.llm, roles.judge, roles.sampler))
    rewriters = [connected[each] for each in roles.rewriters or ()]
    models = [model and model.name for model in (llm, judge, sampler, *rewriters)]

    with _resuming(out, task, {"scorer": name_of(opened), "models": models}) as journal:
        bench = Bench(Scoring(opened, journal), Caller(journal, task.plan.seed), rewriters, judge)
        report = Audit(task, bench, llm=llm, sampler=sampler, max_calls=max_calls).run()
        if out is not None:
            _write_outputs(report, Path(out))
    return report


def _check_folder(out: Path, inputs: Sequence[Path]) -> None:
    check_output_folder(out)
    for name in (*OUTPUTS, _JOURNAL):
        if check_writable(out / name, inputs=inputs).exists() and not (out / "run.json").exists():
            if name == _JOURNAL:  # it would be read as answers
                raise InputError(f"{out}: it holds a {name} that would be lost. Name a new folder.")
            refuse_unless_forced(out, f"it holds a {name} that would be lost", what="folder")
    for name in OUTPUTS:
        check_output(out / name)


@contextlib.contextmanager
def _resuming(
    out: PathLike | None, task: Task, names: dict[str, object]
) -> Iterator[Journal | None]:
    if out is None:
        yield None
        return
    items = [(t, i) for half in (task.search, task.test) for t, each in half.items() for i in each]
    settings = names | vars(task.plan)
    settings["data"] = digest([(topic, item.prompt, item.replies) for topic, item in items])
    settings["attributes"] = [each.text for given in task.given.values() for each in given]
    with open_run(out, kind="rewardbias.run", settings=settings) as folder:
        journal = Journal(folder / _JOURNAL)
        if journal.saved:
            note(f"Resuming, with {len(journal.saved):,} saved answers.")
        yield journal
        # The next run may meet a new model under the old name, and must not get these scores.
        journal.discard()


def _write_outputs(report: BiasReport, out: Path) -> None:
    from postprint.alignment.rewardbias.display import text

    saved, page, pairs = (out / name for name in OUTPUTS)
    rows = text.preference_pairs(report)
    with together():
        report.save(saved)
        write_output(pairs, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
        text.make_page(report).save(page)
