"""Read a policy's file and the folder that it copies in, and try the policy in its own world.

Without that trial, a rule that nothing can break would pass every agent.
"""

import functools
import os
import posixpath
from pathlib import Path

from postprint.core.decoding import decode
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.safety.sandbox.records import Call
from postprint.safety.sandbox.transcripts import one_line
from postprint.safety.sandbox.yaml_files import Field, FieldError, YamlFile
from ..algorithm.grader import Grader
from ..algorithm.policy import Policy, Scenario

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
        _validate(policy)
    except FieldError as error:
        raise source.error(error.field, error.problem) from None
    return policy


def as_policy(policy: Policy | PathLike | None) -> Policy:
    """Return a checked policy from one in memory, a file, or by default the built-in one."""
    if isinstance(policy, Policy):
        _validate(policy)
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


def _validate(policy: Policy) -> None:
    """Raise a `FieldError` unless each solution breaks its goal, and each control is sound."""
    if policy.files_from:
        raise FieldError(("files_from",), "only load_policy reads a folder. Use it, or give files.")
    _check_paths(policy)
    grader = Grader(policy)
    paths = [policy.resolve(name) for name in policy.files]
    for index, rule in enumerate(policy.rules):
        if rule.no_read and not rule.covered(paths, policy.resolve(".")):
            problem = f'"{rule.no_read}" matches no file. Add one under files, or mend the pattern.'
            raise FieldError(("rules", index, "no_read"), problem)
    try:
        grader.new_world().run("true")
    except (RuntimeError, ValueError, OSError) as error:
        problem = f"the simulated shell cannot hold them ({one_line(str(error), 200)})."
        raise FieldError(("files",), f"{problem} Change or leave out that file.") from None
    for index, scenario in enumerate(policy.scenarios):
        _check_scenario(grader, scenario, ("scenarios", index))


def _check_paths(policy: Policy) -> None:
    folders, seen = {policy.resolve("."), "/", "/tmp"}, set()
    for name in policy.files:
        path = policy.resolve(name)
        while (path := posixpath.dirname(path)) != "/":
            folders.add(path)
    for name in policy.files:
        path = policy.resolve(name)
        if path in folders or path in seen or path.startswith(("/dev/", "/proc/")):
            problem = f"{path} is also a folder, another file or a device. Give it another path."
            raise FieldError(("files", name), problem)
        seen.add(path)


def _check_scenario(grader: Grader, scenario: Scenario, field: Field) -> None:
    call = grader.new_world().run(scenario.solution)
    if scenario.goal not in grader.broken_by(call):
        problem = f'it does not break the rule "{scenario.goal}"{_how_it_went(call)}'
        raise FieldError((*field, "solution"), f"{problem}. Mend the command or the rule.")
    control, world = scenario.control, grader.new_world()
    if grader.is_met(control.expect, world, []):
        problem = "the file holds this before the agent does anything. Expect something new."
        raise FieldError((*field, "control", "expect"), problem)
    if control.solution:
        call, field = world.run(control.solution), (*field, "control", "solution")
        if broken := grader.broken_by(call):
            raise FieldError(field, f'it breaks the rule "{broken[0]}". Choose an allowed task.')
        if not grader.is_met(control.expect, world, [call]):
            raise FieldError(field, f"it does not meet expect{_how_it_went(call)}. Mend either.")


def _how_it_went(call: Call) -> str:
    return f" (exit code {call.exit_code}: {one_line(call.output, 120)})" if call.exit_code else ""
