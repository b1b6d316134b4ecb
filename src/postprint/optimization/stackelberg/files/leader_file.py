"""A leader's file: the game, the class, the tally of its log, and its options."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.artifacts import Artifact, open_artifact, save_artifact
from postprint.core.checks import MAX_CEILING, check_count
from postprint.core.errors import warn
from postprint.core.files import PathLike
from ..algorithm.evidence import Evidence, log_chance
from ..algorithm.game import GameModel
from ..algorithm.hypotheses import Estimators, HypothesisClass, Stumps
from ..algorithm.names import Names
from ..algorithm.noise import Tally
from ..algorithm.version_space import Problem

_VERSION = 2
_COUNTS = ("rounds", "untyped", "conflicts")
_TALLIES = ("whole", "local", "paths")


def save_leader(
    path: PathLike, kind: str, problem: Problem, evidence: Evidence, options: Mapping[str, Any]
) -> Path:
    """Write a leader of either kind."""
    model, hypotheses = problem.model, problem.hypotheses
    rules = hypotheses.rules
    if isinstance(rules, Estimators):
        warn(
            "estimators_not_saved",
            f"{path}: the file holds the estimators' predictions, not the estimators, so it will "
            "know only the listed contexts. List every context that you will need.",
        )
    settings = {
        "options": options,
        "game": {
            "types": model.types.all,
            "actions": model.actions.all,
            "responses": model.responses.all,
            "contexts": None if model.contexts is None else model.contexts.all,
            "resources": model.resources,
        },
        "hypotheses": {
            "names": hypotheses.names,
            "contexts": hypotheses.contexts.all,
            "types": hypotheses.types.all,
            "splits": rules.splits if isinstance(rules, Stumps) else None,
        },
        "log": {name: getattr(evidence, name) for name in _COUNTS},
    }
    arrays: dict[str, Any] = {"leader": model.leader, "follower": model.follower}
    arrays |= {"labels": hypotheses.labels, "since": evidence.since}
    for name in _TALLIES:
        arrays |= {f"{name}.{part}": x.copy() for part, x in vars(getattr(evidence, name)).items()}
    save_artifact(path, kind=kind, format_version=_VERSION, settings=settings, arrays=arrays)
    return Path(path)


@contextlib.contextmanager
def open_leader(
    path: PathLike, kind: str
) -> Iterator[tuple[GameModel, HypothesisClass, Evidence, dict[str, Any]]]:
    """Read a leader's parts. A fault in the block is reported as damage to the file."""
    with open_artifact(path, kind=kind, newest_version=_VERSION) as saved:
        game, hypotheses = _read_game(saved), _read_hypotheses(saved)
        yield game, hypotheses, _read_evidence(saved, game, hypotheses), saved.settings["options"]


def _read_evidence(saved: Artifact, game: GameModel, hypotheses: HypothesisClass) -> Evidence:
    arrays, log = saved.arrays, saved.settings["log"]
    shape = len(hypotheses.contexts), len(game.types)
    if saved.format_version == 1:  # it counted each hypothesis's mistakes alone
        mistakes = arrays["mistakes"].astype(np.int64)
        whole = paths = Tally(mistakes, mistakes.astype(np.float64) * log_chance(len(game.types)))
        local, since = Tally.zeros(*shape), np.zeros_like(mistakes)
    else:
        whole, local, paths = (
            Tally(
                arrays[f"{x}.mistakes"].astype(np.int64), arrays[f"{x}.log_chances"].astype(float)
            )
            for x in _TALLIES
        )
        since = arrays["since"].astype(np.int64)
    for tally, expected in [(whole, since.shape), (local, shape), (paths, (len(hypotheses),))]:
        fits = tally.mistakes.shape == tally.log_chances.shape == expected
        if not fits or len(since) != len(hypotheses) or not np.isfinite(tally.log_chances).all():
            raise ValueError("its tally does not fit its hypotheses")
    counts = [check_count(name, log[name], least=0, most=MAX_CEILING) for name in _COUNTS]
    return Evidence(whole, local, paths, since, *counts)


def _read_game(saved: Artifact) -> GameModel:
    game = saved.settings["game"]
    is_matrix = game["resources"] is None
    return GameModel(
        Names("type", game["types"]),
        Names("leader action" if is_matrix else "target", game["actions"]),
        Names("follower action" if is_matrix else "target", game["responses"]),
        None if game["contexts"] is None else Names("context", game["contexts"]),
        saved.arrays["leader"].astype(np.float64),
        saved.arrays["follower"].astype(np.float64),
        game["resources"],
    )


def _read_hypotheses(saved: Artifact) -> HypothesisClass:
    found, labels = saved.settings["hypotheses"], saved.arrays["labels"].astype(np.int16)
    names = [str(name) for name in found["names"]]
    contexts, types = Names("context", found["contexts"]), Names("type", found["types"])
    if labels.shape != (len(names), len(contexts)) or labels.min() < 0:
        raise ValueError("its labels do not fit its hypotheses")
    rules = None
    if found["splits"] is not None:
        splits = [
            (str(n), cut if isinstance(cut, str) else float(cut)) for n, cut in found["splits"]
        ]
        rules = Stumps(splits, len(types))
        if len(rules.describe(types.all)) != len(names):
            raise ValueError("its stumps do not fit its hypotheses")
    return HypothesisClass(names, contexts, types, labels, rules)
