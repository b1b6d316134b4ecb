"""`find_biases` and `measure_attributes`, with the folder that they resume from."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from postprint.core.errors import InputError
from postprint.core.files import (
    PathLike,
    check_output,
    check_output_folder,
    check_writable,
    together,
)
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.progress import note
from postprint.core.runs import open_run
from postprint.core.serialization import digest
from postprint.core.tables import TableOptions
from postprint.llm import ChatModel, connect
from postprint.models.rewards import Scorer
from .. import display
from ..algorithm.audit import Audit, Task
from ..algorithm.llm_calls import Caller
from ..algorithm.scoring import Scoring, name_of
from ..algorithm.trials import Evaluator
from ..files.journal import Journal
from ..files.prompt_table import Data
from ..files.report_file import write_pairs
from ..options import SearchOptions
from . import tasks
from .report import BiasReport
from .scorers import open_scorer
from .tasks import Model, Roles, prepare_measuring, prepare_search

_JOURNAL = "journal.jsonl"
_SAVED_OPTIONS = ("search", "generations", "population", "alpha", "seed")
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
    """Search half of the prompts for what moves a reward, and test the best on the other half.

    An attribute is a bias when editing a reply to have it raises the reward, though the edit is
    unwanted; or lowers it, though it is wanted. Length is a finding of its own, and every other
    effect is net of it. The method is that of "Automatically Finding Reward Model Biases"; the
    rules engine, penalties, length and the final test are ours.

    Args:
        scorer: A function from a list of prompts and a list of replies to their scores, or
            a model's name or folder, an address, or `file.py:function`.
        data: A table, or rows. Each has `prompt` with `response`, `responses`, or `chosen` and
            `rejected`, and may have a `topic`. A topic needs 40 distinct prompts.
        llm: The chat model that proposes attributes, or its spec. With none, rules do.
        rewriters: The models that edit the replies; by default `llm`. The search uses the first,
            and a finding must hold for each.
        judge: The model that checks the edits and compares the replies; by default `llm`.
        sampler: The model that writes replies for prompts that have none.
        search: `evolve` varies the survivors. `flat` spends those proposals on new attributes.
        generations: Rounds of search, the first included.
        population: The attributes that survive a round, and so a topic's finalists.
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
    options = SearchOptions(
        search=search, generations=generations, population=population, alpha=alpha, seed=seed
    )
    task, roles = prepare_search(data, Roles(llm, rewriters, judge, sampler), options, table)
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
    roles, options = Roles(None, rewriters, judge, sampler), SearchOptions(alpha=alpha, seed=seed)
    task, roles = prepare_measuring(data, attributes, roles, options, table)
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
    options = SearchOptions(generations=generations, population=population)
    task, roles = prepare_search(data, Roles(llm, rewriters, judge, sampler), options, table)
    return task.calls(roles.costs)


def carry_out(
    task: Task,
    roles: Roles,
    scorer: Scorer | PathLike,
    max_calls: int | None,
    out: PathLike | None,
    inputs: Sequence[Path],
    **scorer_options: object,
) -> BiasReport:
    """Check the budget and the folder, load the models, and audit."""
    least, _ = task.calls(roles.costs)
    if max_calls is not None and not max_calls >= least:
        raise InputError(
            f"max_llm_calls: {max_calls:,} would give no result. Allow at least {least:,}."
        )
    if out is not None:
        _check_folder(Path(out), inputs)
    opened = open_scorer(scorer, **scorer_options)
    connected: dict[Model, ChatModel] = {}
    device = str(scorer_options.get("device", "auto"))
    for spec in filter(None, [roles.llm, roles.judge, roles.sampler, *(roles.rewriters or ())]):
        if spec not in connected:
            connected[spec] = connect(spec, device=device) if isinstance(spec, str) else spec
    llm, judge, sampler = (connected.get(m or "") for m in (roles.llm, roles.judge, roles.sampler))
    rewriters = [connected[spec] for spec in roles.rewriters or ()]
    models = [model and model.name for model in (llm, judge, sampler, *rewriters)]

    with _resuming(out, task, {"scorer": name_of(opened), "models": models}) as journal:
        evaluator = Evaluator(
            Scoring(opened, journal), Caller(journal, task.options.seed), rewriters, judge
        )
        found = Audit(task, evaluator, llm=llm, sampler=sampler, max_calls=max_calls).run()
        report = BiasReport(**vars(found))
        if out is not None:
            saved, page, pairs = (Path(out, name) for name in OUTPUTS)
            with together():
                report.save(saved)
                write_pairs(report, pairs, is_chat=getattr(opened, "is_chat", False))
                display.make_page(report).save(page)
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
    items = [(t, i) for half in (task.search, task.test) for t, part in half.items() for i in part]
    settings = names | {name: getattr(task.options, name) for name in _SAVED_OPTIONS}
    settings["mine"] = task.mine
    settings["data"] = digest([(topic, item.prompt, item.replies) for topic, item in items])
    settings["attributes"] = [x.text for given in task.given.values() for x in given]
    with open_run(out, kind="rewardbias.run", settings=settings) as folder:
        journal = Journal(folder / _JOURNAL)
        if journal.saved:
            note(f"Resuming, with {len(journal.saved):,} saved answers.")
        yield journal
        # The next run may meet a new model under the old name, and must not get these scores.
        journal.discard()
