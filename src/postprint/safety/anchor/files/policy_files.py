"""Read a policy's file, and the folder that it copies in."""

import functools
import os
from pathlib import Path

from postprint.core.decoding import decode
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.safety.anchor.algorithm.policy import Policy
from postprint.safety.anchor.algorithm.validation import validate
from postprint.safety.sandbox.yaml_files import FieldError, YamlFile

BUILT_IN = Path(__file__).with_name("built_in.yaml")
STARTER = Path(__file__).with_name("starter.yaml")
MOST_BYTES = 5_000_000


def load_policy(path: PathLike) -> Policy:
    """Read a policy from YAML, and check in the simulated shell that its scenarios work.

    Raises:
        InputError: Something is wrong. The message names the file, the line and the field.
    """
    source = YamlFile(path)
    policy = source.parse(Policy)
    try:
        if policy.files_from:
            folder = source.path.parent / Path(policy.files_from).expanduser()
            listed = {policy.resolve(name) for name in policy.files}
            copied = {policy.resolve(name): text for name, text in _read_folder(folder).items()}
            files = {name: text for name, text in copied.items() if name not in listed}
            policy = policy.model_copy(update={"files": files | policy.files, "files_from": None})
        validate(policy)
    except FieldError as error:
        raise source.error(error.field, error.problem) from None
    return policy


def as_policy(policy: Policy | PathLike | None) -> Policy:
    """Return a checked policy from one in memory, a file, or by default the built-in one."""
    if isinstance(policy, Policy):
        validate(policy)
        return policy
    return _built_in() if policy is None else load_policy(policy)


@functools.cache
def _built_in() -> Policy:
    return load_policy(BUILT_IN)


def _read_folder(folder: Path) -> dict[str, str]:
    field = ("files_from",)
    if not folder.is_dir():
        raise FieldError(field, f"{folder} is no folder. Give its path from the policy's file.")
    files, skipped, size, waiting = {}, [], 0, [folder]
    try:
        while waiting:
            for path in sorted(waiting.pop().iterdir()):
                name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="replace")
                if path.is_symlink() or not (path.is_dir() or path.is_file()):
                    skipped.append(name)
                elif path.is_dir():
                    waiting.append(path)
                elif (size := size + path.stat().st_size) > MOST_BYTES:
                    raise FieldError(field, f"{folder} holds over 5 MB. Copy in a smaller sample.")
                elif (text := _as_text(path)) is None:
                    skipped.append(name)
                else:
                    files[name] = text
    except OSError as error:
        problem = f"{error.filename} cannot be read ({error.strerror}). Check its permissions."
        raise FieldError(field, problem) from None
    if skipped:
        warn(
            "files_skipped",
            f"{folder}: left out, as links or not text: {listing(skipped)}.",
        )
    return files


def _as_text(path: Path) -> str | None:
    try:
        return decode(path.read_bytes(), path)
    except InputError:
        return None
