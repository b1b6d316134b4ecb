"""Load what the user names as `file.py:name`. The file is theirs, and runs as any script would."""

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from postprint.core.errors import InputError, PostprintError, suggest_name
from postprint.core.files import read_input
from postprint.core.serialization import hash_of


def names_python_file(spec: str) -> bool:
    """Return whether text points into a Python file, and so is no hub name, folder or address.

    Examples:
        >>> [names_python_file(spec) for spec in ("net.py:build", "net.py", "org/net")]
        [True, True, False]
    """
    return "://" not in spec and (spec.endswith(".py") or spec.rpartition(":")[0].endswith(".py"))


def load_function(spec: str) -> Callable[..., Any]:
    """Run the file of `file.py:name`, and return its function or class of that name.

    The file can import its neighbors, and its `if __name__ == "__main__"` block does not run.

    Raises:
        InputError: The file or the name is missing, or the file raised an error.
    """
    file, _, name = spec.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise InputError(f'"{spec}": expected file.py:name, where name is a function in the file.')
    path = Path(file).expanduser()
    source = read_input(path)
    # Registered under a name of its own: dataclasses look it up, and it must hide no library.
    unique = f"postprint_user_{hash_of(bytes(path.resolve()), length=12)}"
    module_spec = importlib.util.spec_from_file_location(unique, path)
    assert module_spec is not None
    module = sys.modules[unique] = importlib.util.module_from_spec(module_spec)
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with blaming(spec):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        remedy = suggest_name(name, known) if known else "Define it there."
        raise InputError(f'{path}: has no function "{name}". {remedy}')
    return function


@contextlib.contextmanager
def blaming(spec: str) -> Iterator[None]:
    """Turn an error from the code of `file.py:name` into an `InputError` with its line."""
    path = Path(spec.rpartition(":")[0]).expanduser()
    try:
        yield
    except PostprintError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path]
        place = f"{path}, line {lines[-1]}" if lines else spec
        raise InputError(
            f"{place}: {type(error).__name__}: {error}\nCorrect the file, and run this again."
        ) from error
