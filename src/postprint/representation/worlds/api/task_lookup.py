"""Tasks by name: built in, registered, or in the user's file."""

import dataclasses
from collections.abc import Iterable
from typing import TypeAlias

from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, suggest_name
from postprint.core.user_code import blaming, load_function, names_python_file
from ..algorithm.tasks import BUILT_IN, Task

Tasks: TypeAlias = str | Task | Iterable[str | Task]

REGISTERED: dict[str, Task] = {}


def register_task(task: Task) -> Task:
    """Make a task known by its name in this process, and return it.

    A saved model holds no code, so register its tasks again to evaluate or adapt it.
    """
    if not isinstance(task, Task):
        raise InputError(f"expected a Task, found {type(task).__name__}. Wrap it in Task(...).")
    if task.name in BUILT_IN:
        raise InputError(f'"{task.name}" is a built-in task. Choose another name.')
    REGISTERED[task.name] = task
    return task


def find_tasks(tasks: Tasks) -> list[Task]:
    """Return tasks given as such, by name, as `file.py:name`, or as `all` for the paper's seven."""
    given = tasks.split(",") if isinstance(tasks, str) else tasks
    found: list[Task] = []
    for each in [given] if isinstance(given, Task) else given:
        found += [each] if isinstance(each, Task) else _named(str(each).strip())
    names = [task.name for task in found]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'tasks: "{repeated[0]}" is given twice. Give each once.')
    if not found:
        raise InputError(f"tasks: none is given. Choose from: all, {', '.join(BUILT_IN)}.")
    return found


def _named(name: str) -> list[Task]:
    if name == "all":
        return list(BUILT_IN.values())
    if names_python_file(name):
        function = _FromFile(name)
        return [dataclasses.replace(function.task, fn=function)]
    known = BUILT_IN | REGISTERED
    if name not in known:
        raise InputError(f'tasks: unknown task "{name}". {suggest_name(name, ["all", *known])}')
    return [known[name]]


class _FromFile:
    """The function of a task in the user's file. A worker reads the file for itself."""

    def __init__(self, spec: str) -> None:
        task = load_function(spec)
        if not isinstance(task, Task):
            raise InputError(
                f"{spec}: expected a Task, found {type(task).__name__}. "
                "Define it as Task(name, arity, function, kind)."
            )
        self.spec, self.task = spec, task

    def __call__(self, points: Floats) -> ArrayLike:
        with blaming(self.spec):
            return self.task.fn(points)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.spec,)
