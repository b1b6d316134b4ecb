"""A folder of profiles, one file for each user."""

import re
import unicodedata
from pathlib import Path

from postprint.core.errors import InputError, suggest_name
from postprint.core.files import check_output_folder
from postprint.core.runs import hold_lock

_SUFFIX = ".safetensors"
_NAME = re.compile(r"\w([\w.@+ -]*\w)?")
_MOST_BYTES = 128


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
            f"--user: {user[:80]!r} cannot name a profile. Use up to {_MOST_BYTES} bytes of "
            "letters and digits, with spaces or . _ - + @ between them, and no path separator."
        )
    known = list_users(folder)
    # Many disks ignore case, and there the two would share a file.
    twins = [name for name in known if name.casefold() == user.casefold()]
    if twins and user not in twins:
        raise InputError(
            f'--user: "{user}" differs only in case from "{twins[0]}". Use that name, or another.'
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
