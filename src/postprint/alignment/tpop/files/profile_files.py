"""A folder of profiles, and the file of each user."""

import re
import unicodedata
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

import numpy as np

from postprint.alignment.duels import LABELS
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.errors import InputError, suggest_name
from postprint.core.files import PathLike, check_output_folder
from postprint.core.runs import hold_lock
from postprint.llm.messages import as_messages
from ..algorithm import linear
from ..algorithm.taste import Answer, Identity, Taste
from ..options import SessionOptions

_KIND, _FORMAT_VERSION = "tpop.profile", 2
_SUFFIX = ".safetensors"
_NAME = re.compile(r"\w([\w.@+ -]*\w)?")
_MOST_BYTES = 128

_Profile = TypeVar("_Profile", bound=Taste)


def list_users(folder: Path) -> list[str]:
    """Return the names that have a profile."""
    if folder.is_file():
        raise InputError(f"{folder}: expected a folder of profiles, found a file. Name its folder.")
    names = [path.name.removesuffix(_SUFFIX) for path in folder.glob(f"*{_SUFFIX}")]
    return sorted(unicodedata.normalize("NFC", name) for name in names if name[:1] != ".")


def profile_path(folder: Path, user: str) -> Path:
    """Return where a user's profile lies, or would. No name leads out of the folder."""
    user = unicodedata.normalize("NFC", user)
    if not _NAME.fullmatch(user) or len(user.encode()) > _MOST_BYTES:
        raise InputError(
            f"user: {user[:80]!r} cannot name a profile. Use up to {_MOST_BYTES} bytes of "
            "letters and digits, with spaces or . _ - + @ between them, and no path separator."
        )
    known = list_users(folder)
    # Many disks ignore case, and there the two would share a file.
    twins = [name for name in known if name.casefold() == user.casefold()]
    if twins and user not in twins:
        raise InputError(
            f'user: "{user}" differs only in case from "{twins[0]}". Use that name, or another.'
        )
    return folder / f"{user}{_SUFFIX}"


def existing_profile(folder: Path, user: str) -> Path:
    """Return a user's file, or say how to make one."""
    path = profile_path(folder, user)
    if not path.exists():
        known = list_users(folder)
        advice = f"{suggest_name(user, known)} " if known else ""
        raise InputError(
            f'{folder}: there is no profile of "{user}". {advice}`postprint tpop chat` makes one.'
        )
    return path


def writable_profile(folder: Path, user: str) -> Path:
    """Return a user's file, in a folder that exists. A new folder is its owner's alone."""
    path = profile_path(folder, user)
    check_output_folder(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def delete_profile(path: Path) -> None:
    """Remove a profile, even a damaged one, and its lock, which also bears the user's name."""
    try:
        with hold_lock(path):
            path.unlink()
        path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be deleted ({error.strerror}). Check the folder's permissions."
        ) from None


def save_profile(taste: Taste, path: PathLike) -> None:
    """Write one safetensors file."""
    names = [field.name for field in fields(Answer) if field.name not in ("features", "pooling")]
    duels = [{name: getattr(answer, name) for name in names} for answer in taste._answers]
    settings = {"model": taste._identity, "settings": taste._settings, "duels": duels}
    for duel, answer in zip(duels, taste._answers, strict=True):
        if answer.pooling != "mean":
            duel["pooling"] = answer.pooling
    arrays = taste._state | {f"duel.{i}": x.features for i, x in enumerate(taste._answers)}
    version = 2 if any("pooling" in duel for duel in duels) else 1  # 1 knows only the mean
    save_artifact(path, kind=_KIND, format_version=version, settings=settings, arrays=arrays)


def load_profile(kind: type[_Profile], path: PathLike) -> _Profile:
    """Read and check one."""
    with open_artifact(path, kind=_KIND, newest_version=_FORMAT_VERSION) as artifact:
        saved, arrays = artifact.settings, dict(artifact.arrays)
        taste = kind(Identity(**saved["model"]), SessionOptions(**saved["settings"]))
        taste._answers = tuple(
            Answer(**duel, features=arrays.pop(f"duel.{index}"))
            for index, duel in enumerate(saved["duels"])
        )
        taste._state = arrays
        _validate(taste)
    return taste


def _validate(taste: Taste) -> None:
    rows, columns, _ = taste._identity.shape
    shapes: dict[str, tuple[int, ...]] = {}
    for number, answer in enumerate(taste._answers, start=1):
        as_messages(answer.prompt, number=number)
        if taste._settings.reward == "token":
            width = columns + linear.SHAPE_FEATURES
            expected: tuple[int, ...] = (width,)
            shapes = {"theta": (width,), "factors": (number, width)}
        else:
            width, units = taste._answers[0].features.shape[-1], len(taste._state["output"])
            expected = (max(1, *map(len, answer.tokens)), 2, width)
            shapes = {"hidden": (units, width + 1), "output": (units,)}
            shapes |= {f"v_{name}": shape for name, shape in shapes.items()}
        if not (
            answer.label in LABELS.values()
            and [type(reply) for reply in answer.replies] == [str, str]
            and len(answer.tokens) == 2
            and all(0 <= token < rows for reply in answer.tokens for token in reply)
            and answer.features.shape == expected
        ):
            raise ValueError(f"duel {number} is malformed")
    if {name: array.shape for name, array in taste._state.items()} != shapes:
        raise ValueError("its arrays do not fit its duels")
    arrays = [*taste._state.values(), *(answer.features for answer in taste._answers)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("it holds a value that is not finite")
