"""The model file. Every version that was ever released must keep loading."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier

from postprint.core.artifacts import open_artifact, reported_as_damage, save_artifact
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from ..algorithm.markov import Markov
from ..algorithm.path import PenaltyPath
from ..algorithm.solver import HISTORY

KIND = "finitesum.model"
FORMAT_VERSION = 2

_RECORD = ("n_iter", "converged", "objective", "grad_norm", "step")
_CHOICES = ("C", "alpha", "l1_ratio")  # of an estimator that chose its penalty
_SEARCH = {"Cs", "alphas", "cv", "n_jobs"}  # and the options that only such a one has


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a file's columns become a matrix: the numeric ones, then one for each category.

    Attributes:
        numeric: A table's columns of numbers.
        categories: Its other columns, each with its values in order.
        first_index: For an svmlight file instead, the index of its first column: 0 or 1.
    """

    numeric: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    first_index: int | None = None


def coded_names(column: str, values: list[str]) -> list[str]:
    """Return the names of the matrix columns that stand for one text column."""
    return [f"{column}={value}" for value in values]


def save_model(path: PathLike, model: BaseEstimator) -> None:
    """Write a fitted estimator."""
    parameters, arrays = _pack_parameters(model.get_params())
    settings = {
        "parameters": parameters,
        "classes": getattr(model, "classes_", None),
        "names": getattr(model, "feature_names_in_", None),
        "layout": model._layout,
        "record": {name: getattr(model, f"{name}_") for name in (*_RECORD, "gap")},
    }
    if path_ := getattr(model, "path_", None):
        chosen = [name for name in _CHOICES if hasattr(model, f"{name}_")]
        settings["chosen"] = {name: getattr(model, f"{name}_") for name in chosen}
        arrays |= {f"path.{name}": array for name, array in vars(path_).items()}
        if not isinstance(parameters["cv"], Integral):  # a splitter is code, so only its size stays
            parameters["cv"] = max(path_.losses.shape[1], 2)
    arrays |= {
        "coef": np.atleast_2d(model.coef_),
        "intercept": np.atleast_1d(model.intercept_),
        "history": np.array([[check[name] for name in HISTORY] for check in model.history_]),
    }
    save_artifact(path, kind=KIND, format_version=FORMAT_VERSION, settings=settings, arrays=arrays)


def load_model(
    path: PathLike, classifier: type[BaseEstimator], regressor: type[BaseEstimator]
) -> BaseEstimator:
    """Return the saved estimator, as whichever of the two types it was.

    If it chose its penalty and these types do not, it comes with that penalty fixed.
    """
    with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
        settings, arrays = artifact.settings, artifact.arrays
        model = (regressor if settings["classes"] is None else classifier)()
    if hasattr(model, "cv") and "chosen" not in settings:
        name = type(model).__name__.removesuffix("CV")
        raise InputError(f"{path}: its penalty was given, not chosen. Read it with {name}.load.")
    with reported_as_damage(path):
        parameters = _unpack_parameters(settings["parameters"], arrays)
        chosen = {name: _finite_or_not(x) for name, x in dict(settings.get("chosen", {})).items()}
        if hasattr(model, "cv"):
            parts = {x.name: arrays[f"path.{x.name}"] for x in fields(PenaltyPath)}
            model.path_ = PenaltyPath(**parts)
            for name in chosen.keys() & _CHOICES:
                setattr(model, f"{name}_", chosen[name])
        elif chosen:
            parameters = {x: parameters[x] for x in parameters.keys() - _SEARCH} | chosen
        model.set_params(**parameters)
        coef, intercept = arrays["coef"], arrays["intercept"]
        _check_shapes(coef, intercept, settings)
        if is_classifier(model):
            model.classes_ = np.array(settings["classes"])
            model.coef_, model.intercept_ = coef, intercept
        else:
            model.coef_, model.intercept_ = coef[0], float(intercept[0])
        model.n_features_in_ = coef.shape[1]
        if settings["names"] is not None:
            model.feature_names_in_ = np.array(settings["names"], dtype=object)
        model._layout = settings["layout"] and _read_layout(settings["layout"], settings["names"])
        for name in _RECORD:
            setattr(model, f"{name}_", settings["record"][name])
        gap = settings["record"].get("gap")  # which version 1 did not estimate
        model.gap_ = math.nan if gap is None else gap
        model.history_ = [
            dict(zip(HISTORY, [int(epoch), *rest], strict=True))
            for epoch, *rest in arrays["history"].tolist()
        ]
        return model


def _pack_parameters(parameters: dict[str, Any]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the parameters that JSON can hold, and the others as arrays."""
    arrays: dict[str, NDArray[Any]] = {}
    if isinstance(parameters["sampling"], Markov):
        arrays["chain"] = parameters.pop("sampling").transitions
    elif not isinstance(parameters["sampling"], str):
        arrays["order"] = np.asarray(parameters.pop("sampling"), dtype=np.int64)
    if isinstance(parameters.get("class_weight"), Mapping):  # JSON's keys could only be text
        parameters["class_weight"] = list(parameters["class_weight"].items())
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    return parameters, arrays


def _unpack_parameters(saved: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    parameters = dict(saved)
    if "sampling" not in saved:
        parameters["sampling"] = Markov(arrays["chain"]) if "chain" in arrays else arrays["order"]
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(saved["class_weight"])
    if "C" in parameters:
        parameters["C"] = _finite_or_not(parameters["C"])
    if parameters.get("Cs"):
        parameters["Cs"] = [_finite_or_not(value) for value in parameters["Cs"]]
    return parameters


def _finite_or_not(saved: float | None) -> float:
    """Return a value of C. JSON has no infinity."""
    return math.inf if saved is None else saved


def _read_layout(saved: Mapping[str, Any], names: list[str] | None) -> Layout:
    """Return a layout with its text columns in the order of the coefficients' names.

    Some files of version 1 list those columns alphabetically instead.
    """
    layout = Layout(**saved)
    left, ordered = dict(layout.categories), {}
    start = len(layout.numeric)
    while left:
        for column, values in left.items():
            if (names or [])[start : start + len(values)] == coded_names(column, values):
                break
        else:
            raise ValueError("the text columns do not match the coefficients")
        ordered[column] = left.pop(column)
        start += len(values)
    return replace(layout, categories=ordered)


def _check_shapes(coef: NDArray[Any], intercept: NDArray[Any], settings: Mapping[str, Any]) -> None:
    classes, names = len(settings["classes"] or ()), settings["names"]
    outputs = classes if classes > 2 else 1
    columns = coef.shape[-1] if names is None else len(names)
    if coef.shape != (outputs, columns) or intercept.shape != (outputs,):
        raise ValueError("the coefficients do not match the classes and columns")
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("a coefficient is not finite")
