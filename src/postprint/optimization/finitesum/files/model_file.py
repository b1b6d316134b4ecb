"""The model file. Every version that was ever released must keep loading."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier

from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.files import PathLike
from ..algorithm.markov import Markov

KIND = "finitesum.model"
FORMAT_VERSION = 1

_RECORD = ("n_iter", "converged", "objective", "grad_norm", "step")
_HISTORY = ("epoch", "objective", "grad_norm", "step")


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
        "record": {name: getattr(model, f"{name}_") for name in _RECORD},
    }
    arrays |= {
        "coef": np.atleast_2d(model.coef_),
        "intercept": np.atleast_1d(model.intercept_),
        "history": np.array([[check[name] for name in _HISTORY] for check in model.history_]),
    }
    save_artifact(path, kind=KIND, format_version=FORMAT_VERSION, settings=settings, arrays=arrays)


def load_model(
    path: PathLike, classifier: type[BaseEstimator], regressor: type[BaseEstimator]
) -> BaseEstimator:
    """Return the saved estimator, as whichever of the two types it was."""
    with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
        settings, arrays = artifact.settings, artifact.arrays
        parameters = _unpack_parameters(settings["parameters"], arrays)
        model = (regressor if settings["classes"] is None else classifier)(**parameters)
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
        model.history_ = [
            dict(zip(_HISTORY, [int(epoch), *rest], strict=True))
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
    if parameters.get("C", 1) is None:  # JSON has no infinity
        parameters["C"] = np.inf
    return parameters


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
