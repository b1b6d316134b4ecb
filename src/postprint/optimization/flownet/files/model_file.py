"""The model file. Every version that was ever released must keep loading."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from postprint.core.artifacts import Artifact, open_artifact, save_artifact
from postprint.core.errors import check_choice
from postprint.core.files import PathLike
from postprint.core.serialization import plain, rebuild
from ..algorithm.categories import lay_out
from ..algorithm.checking.judge import Evidence
from ..algorithm.columns import Columns
from ..algorithm.constraints import Constraint
from ..algorithm.context.features import ContextColumn, Encoder
from ..algorithm.context.model import ContextModel, ShiftedNetwork
from ..algorithm.fitting import Fit, FitReport
from ..algorithm.forms import Form
from ..algorithm.network import Network
from ..algorithm.nonconvex.parts import Parts, with_prefix
from ..algorithm.scoring import gather_evidence
from ..algorithm.selection import GRAPHS
from ..algorithm.surrogate import Surrogate, Target
from ..algorithm.survey.first_look import Survey
from ..algorithm.training import History
from ..options import Structure

KIND = "flownet.model"
# Version 1 has no form and no evidence. Version 3 adds a context, and version 4 categories,
# tables, dips and further targets.
FORMAT_VERSION = 4


def save_model(path: PathLike, fit: Fit, parameters: Mapping[str, Any], *, named: bool) -> None:
    """Write a fit, the estimator's parameters, and whether the user named the columns."""
    settings, arrays = _contents(fit)
    kept = {name: value for name, value in parameters.items() if name != "context"}
    further = list(map(_contents, fit.others))
    settings |= {"parameters": kept, "named": named, "others": [own for own, _ in further]}
    for place, (_, own_arrays) in enumerate(further):
        arrays |= {f"target{place}.{name}": array for name, array in own_arrays.items()}
    save_artifact(path, kind=KIND, format_version=FORMAT_VERSION, settings=settings, arrays=arrays)


def _contents(fit: Fit) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    surrogate, columns = fit.surrogate, fit.surrogate.columns
    # Without the time taken, the same table and seed give the same file.
    report = plain(replace(fit.report, seconds=None, further_targets=[]))
    settings = {
        "graph": surrogate.structure,
        "target": surrogate.target,
        "levels": columns.levels,
        "relations": surrogate.relations,
        "form": surrogate.form,
        "noisy": fit.evidence.noisy,
        "keeps_sign": fit.keeps_sign,
        "report": {name: value for name, value in report.items() if name != "context"},
    }
    arrays = {
        **surrogate.network.to_arrays(),
        **surrogate.parts.to_arrays(),
        "whole": columns.whole,
        "x": surrogate.x,
        "observed": surrogate.observed,
        "held_out": surrogate.held_out,
        "unseen": fit.evidence.unseen,
        "weight": fit.evidence.weight,
        "slips": fit.evidence.slips,
        "history": fit.history.to_array(),
    }
    if context := fit.context:
        settings["context"] = {
            "columns": context.encoder.columns,
            "folds": len(context.folds),
            "misfit": context.misfit,
        }
        arrays |= context.fit.to_arrays() | {
            "context.used": context.encoder.used,
            "context.center": context.encoder.center,
            "context.products": context.encoder.products,
            "context.features": context.features,
            "context.habit": context.habit,
        }
        for index, fold in enumerate(context.folds):
            arrays |= fold.to_arrays(f"fold{index}.")
    return settings, arrays


def load_model(path: PathLike) -> tuple[Fit, dict[str, Any], bool]:
    """Return what `save_model` was given."""
    with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
        settings = artifact.settings
        fit = _fit(artifact).joined(
            [
                _fit(
                    replace(
                        artifact, settings=own, arrays=with_prefix(artifact.arrays, f"target{n}.")
                    )
                )
                for n, own in enumerate(settings.get("others", []))
            ]
        )
        if not all(np.array_equal(one.surrogate.x, fit.surrogate.x) for one in fit.others):
            raise ValueError("the targets differ in their training rows")
        parameters = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in dict(settings["parameters"]).items()
        }
        return fit, parameters | {"context": tuple(fit.report.context)}, bool(settings["named"])


def _fit(artifact: Artifact) -> Fit:
    settings, structures = artifact.settings, get_args(Structure)
    report = rebuild(FitReport, settings["report"])
    check_choice("structure", report.structure, structures)
    surrogate, history = _surrogate(artifact, report), History(*artifact.arrays["history"])
    evidence = _evidence(artifact, surrogate)
    context = _context(artifact, surrogate) if "context" in settings else None
    report = replace(
        report,
        candidates={x: report.candidates[x] for x in structures if x in report.candidates},
        continuous=surrogate.columns.named(~surrogate.columns.whole),
        context=context.encoder.names if context else [],
    )
    return Fit(surrogate, report, history, evidence, bool(settings.get("keeps_sign")), context)


def _surrogate(artifact: Artifact, report: FitReport) -> Surrogate:
    settings, arrays = artifact.settings, artifact.arrays
    network, x, observed = Network.from_arrays(arrays), arrays["x"], arrays["observed"]
    relations = tuple(
        Constraint(**{**saved, "coefficients": np.array(saved["coefficients"], dtype=np.float64)})
        for saved in settings["relations"]
    )
    names, categories = lay_out(report.features, report.categories)
    graph = settings.get("graph", report.structure)
    check_choice("structure", graph, GRAPHS)
    by_column = [network.origin, arrays["whole"], *(each.coefficients for each in relations)]
    if (
        x.shape != (report.rows, len(names))
        or {array.shape for array in by_column} != {x.shape[1:]}
        or {observed.shape, arrays["held_out"].shape} != {x.shape[:1]}
        or not (np.isfinite(x).all() and np.isfinite(observed).all())
    ):
        raise ValueError("the training rows do not match the network")
    levels = {int(index): np.array(values) for index, values in dict(settings["levels"]).items()}
    if any(x[:, index].max() != len(values) - 1 for index, values in levels.items()):
        raise ValueError("the levels do not match the training rows")
    form = settings.get("form", {"ranked": {}, "log": False})
    ranked = {int(index): np.array(values, float) for index, values in form["ranked"].items()}
    if any(not np.array_equal(np.unique(x[:, index]), values) for index, values in ranked.items()):
        raise ValueError("the ranked values do not match the training rows")
    return Surrogate(
        network=network,
        structure=graph,
        columns=Columns(names, arrays["whole"], x.min(0), x.max(0), levels, categories),
        target=Target(**settings["target"]),
        x=x,
        observed=observed,
        held_out=arrays["held_out"],
        validation_rmse=report.validation.rmse if report.validation else None,
        relations=relations,
        form=Form(ranked, bool(form["log"])),
        parts=Parts.from_arrays(arrays, network),
    )


def _context(artifact: Artifact, surrogate: Surrogate) -> ContextModel:
    saved, arrays = artifact.settings["context"], artifact.arrays
    columns = [rebuild(ContextColumn, column) for column in saved["columns"]]
    used, center, features, habit = (
        arrays[f"context.{name}"] for name in ("used", "center", "features", "habit")
    )
    fit, *folds = (
        ShiftedNetwork.from_arrays(arrays, prefix, whole=surrogate.structure == "mconvex")
        for prefix in ["", *(f"fold{index}." for index in range(min(saved["folds"], 100)))]
    )
    products = arrays.get("context.products", np.empty((0, 4)))
    (rows, decisions), width = surrogate.x.shape, len(center) + len(products)
    if (
        {habit.shape, *(one.shift.shape for one in (fit, *folds))} != {(width, decisions)}
        or features.shape != (rows, width)
        or not all(
            0 <= one <= other < place and np.isfinite(mean) and spread > 0
            for place, (one, other, mean, spread) in enumerate(products, start=len(center))
        )
        or center.shape != (used.sum(),)
        or used.shape != (sum(column.width for column in columns),)
        or len(folds) < 2
        or not all(np.isfinite(x).all() for x in (center, features, habit, saved["misfit"]))
    ):
        raise ValueError("the context does not match the training rows")
    encoder = Encoder(columns, used.astype(bool), center, products)
    return ContextModel(encoder, features, habit, fit, folds, float(saved["misfit"]))


def _evidence(artifact: Artifact, surrogate: Surrogate) -> Evidence:
    x, cost = surrogate.x, surrogate.target.to_cost(surrogate.observed)
    if artifact.format_version == 1:
        with threadpool_limits(1):
            predicted, survey = surrogate.cost(x), Survey.of(x, cost)
        weight = np.ones(len(x))
        return gather_evidence(
            x, cost, weight, predicted, surrogate.held_out, survey, heed_all=False
        )
    unseen, weight, slips = (artifact.arrays[name] for name in ("unseen", "weight", "slips"))
    if {unseen.shape, weight.shape, slips.shape} != {cost.shape} or not (
        np.isfinite([unseen, weight]).all() and (weight > 0).all() and np.mean(slips) < 0.5
    ):
        raise ValueError("the held-out predictions do not match the training rows")
    return Evidence(unseen, weight, slips.astype(bool), bool(artifact.settings["noisy"]))
