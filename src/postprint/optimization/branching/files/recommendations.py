"""What a test recommends, as two files: the policy, and its settings for plain SCIP."""

from collections.abc import Sequence
from pathlib import Path

from postprint.core.errors import InputError
from postprint.core.files import (
    PathLike,
    check_output,
    is_stream,
    read_input,
    together,
    write_output,
)
from postprint.core.overwriting import current_guard
from ..algorithm.comparison import Comparison
from ..algorithm.formula import Formula
from .policies import Policy
from .scip_settings import as_settings, carried_part

_TITLE = "# For SCIP, by postprint."
_ADVICE = {
    "use_policy": "These settings won together with the policy. Attach it too.",
    "use_settings": "These settings won, and need no policy.",
    "keep_default": "Nothing was shown to be faster than the settings that you gave.",
}


def outputs_of(out: PathLike | None) -> list[Path]:
    """Return the policy's file, and that of the settings beside it."""
    if out is None:
        return []
    return [Path(out)] if is_stream(Path(out)) else [Path(out), Path(f"{out}.set")]


def check_outputs(
    out: PathLike | None, *, inputs: Sequence[PathLike | None], is_in_place: bool = False
) -> None:
    """Refuse either file before the work. A policy that is saved in place loses nothing."""
    for path in outputs_of(out)[:1]:
        check_output(path, inputs=inputs, is_spent=is_in_place)
    for path in outputs_of(out)[1:]:
        check_output(path, inputs=inputs)
        # Python replaces a path that its caller names, but the caller did not name this one.
        is_at_risk = current_guard.get() is None and path.is_file() and path.stat().st_size
        if is_at_risk and not read_input(path).startswith(_TITLE.encode()):
            raise InputError(
                f"{path}: the settings would go here, but postprint did not write this file. Move "
                "it, or give the policy another name."
            )


def with_verdict(formula: Formula, comparison: Comparison) -> Policy:
    """Return a program with the verdict and the settings that its test gave."""
    settings = carried_part(comparison.settings)
    return Policy(formula.text, formula.origin, comparison.verdict, settings)


def save_recommendation(formula: Formula, comparison: Comparison, out: PathLike) -> None:
    """Write both files, or neither."""
    text = f"{_TITLE} {_ADVICE[comparison.verdict]}\n{as_settings(comparison.settings).text}"
    with together():
        with_verdict(formula, comparison).save(out)
        for path in outputs_of(out)[1:]:
            write_output(path, text)
