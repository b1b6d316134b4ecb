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
from ..algorithm.version_space import Problem

_VERSION = 2
_COUNTS = ("rounds", "untyped", "conflicts")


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
    arrays |= {"labels": hypotheses.labels, "mistakes": evidence.mistakes}
    arrays["log_chances"] = evidence.log_chances
    save_artifact(path, kind=kind, format_version=_VERSION, settings=settings, arrays=arrays)
    return Path(path)


@contextlib.contextmanager
def open_leader(
    path: PathLike, kind: str
) -> Iterator[tuple[GameModel, HypothesisClass, Evidence, dict[str, Any]]]:
    """Read a leader's parts. A fault in the block is reported as damage to the file."""
    with open_artifact(path, kind=kind, newest_version=_VERSION) as saved:
        hypotheses, mistakes = _read_hypotheses(saved), saved.arrays["mistakes"]
        game = _read_game(saved)
        if saved.format_version == 1:  # it counted mistakes alone
            log_chances = mistakes * log_chance(len(game.types))
        else:
            log_chances = saved.arrays["log_chances"].astype(np.float64)
        fits = mistakes.shape == log_chances.shape == (len(hypotheses),)
        if not fits or not np.isfinite(log_chances).all():
            raise ValueError("its tally does not fit its hypotheses")
        log = saved.settings["log"]
        counts = [check_count(name, log[name], least=0, most=MAX_CEILING) for name in _COUNTS]
        evidence = Evidence(mistakes.astype(np.int64), log_chances, *counts)
        yield game, hypotheses, evidence, saved.settings["options"]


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
