"""What the import contracts in pyproject.toml cannot say about a method's rooms."""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
import typing
from pathlib import Path

import pytest

import postprint
from postprint.catalog import METHODS

SOURCE = Path(postprint.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z]")
# What reads or writes files, or draws. An algorithm is handed arrays, and perhaps a store.
NOT_IN_ALGORITHM = re.compile(
    r"(typer|matplotlib|postprint\.core\.(archives|console|files|plots|reports|runs|tables))\b"
)


@pytest.fixture(params=METHODS.values(), ids=list(METHODS))
def method(request):
    return request.param


def folder_of(method):
    return SOURCE / method.field / method.name


def files_in(method, *rooms):
    paths = folder_of(method).rglob("*.py")
    return [x for x in paths if x.relative_to(folder_of(method)).parts[0].split(".")[0] in rooms]


@functools.cache
def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text())))


def nodes_in(paths):
    return [(path, node) for path in paths for node in nodes_of(path)]


def imports_in(paths):
    for path, node in nodes_in(paths):
        if isinstance(node, ast.Import):
            yield from ((path.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(path.relative_to(SOURCE.parent).parts[:-1])
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((path.name, f"{module}.{alias.name}") for alias in node.names)


def test_the_algorithm_names_its_paper_and_gives_a_reading_order(method):
    folder = folder_of(method) / "algorithm"
    about = ast.get_docstring(ast.parse((folder / "__init__.py").read_text()))
    assert " ".join(method.paper.split()[-2:]).lower() in " ".join(about.lower().split())
    files = re.findall(r"^ +(\S+\.py) ", about.partition("Read in this order:")[2], re.MULTILINE)
    assert 1 <= len(files) <= 4
    assert [name for name in files if not (folder / name).is_file()] == []
    assert re.search(r"\b[Oo]urs\b", about)


def test_the_algorithm_sees_no_table_file_or_plot(method):
    found = imports_in(files_in(method, "algorithm"))
    assert [pair for pair in found if NOT_IN_ALGORITHM.match(pair[1])] == []


def test_no_room_reaches_the_api_through_the_lazy_public_names(method):
    public = {f"{method.package}.{x}" for x in importlib.import_module(method.package).__all__}
    found = imports_in(files_in(method, "api", "files", "display", "algorithm", "options"))
    assert [pair for pair in found if pair[1] in public] == []


def test_a_room_of_one_file_is_a_module(method):
    for room in ("cli", "api", "files", "display"):
        held = [x for x in (folder_of(method) / room).glob("*.*") if x.stem != "__init__"]
        assert len(held) != 1, room


def test_a_command_uses_nothing_private_from_another_file(method):
    for path in files_in(method, "cli"):
        nodes = [node for _, node in nodes_in([path])]
        used = [x for x in nodes if isinstance(x, ast.Attribute) and re.match("_[a-z]", x.attr)]
        own = {x.attr for x in used if ast.unparse(x.value) == "self"}
        own |= {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
        assert {x.attr for x in used} <= own, path.name


def flags_named_in(path):
    """Yield the messages that name a flag to a caller who may have none."""
    for_the_shell = set()
    for node in nodes_of(path):
        called = getattr(node, "func", None)
        is_advice = getattr(called, "id", getattr(called, "attr", "")) in ("if_flags", "Option")
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
        is_command_line = any(
            isinstance(x, ast.Constant) and "postprint " in str(x.value) for x in pieces
        )
        if is_advice or is_docstring or is_command_line:
            for_the_shell.update(ast.walk(node))
    for node in nodes_of(path):
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and node not in for_the_shell and FLAG.search(node.value):
            yield f"{path.relative_to(SOURCE)}:{node.lineno}: {node.value}"


def test_no_message_of_a_method_names_a_flag_to_python(method):
    paths = files_in(method, "api", "files", "algorithm", "options")
    paths = [x for x in paths if x.stem != "mock_programs"]  # which have flags of their own
    assert [found for path in paths for found in flags_named_in(path)] == []


def test_no_shared_message_names_a_flag_to_python():
    paths = [
        x for name in ("core", "models", "llm", "datasets") for x in SOURCE.glob(f"{name}/**/*.py")
    ]
    paths = [x for x in paths if "console" not in x.parts and x.stem != "overwriting"]
    assert [found for path in paths for found in flags_named_in(path)] == []


def test_public_defaults_are_those_of_the_declared_options(method):
    """A function or class that takes most of a group's options must agree on their defaults."""
    if not (folder_of(method) / "options.py").exists():
        return
    declared = vars(importlib.import_module(f"{method.package}.options")).values()
    groups = [x for x in declared if inspect.isclass(x) and dataclasses.is_dataclass(x)]
    package = importlib.import_module(method.package)
    public = [getattr(package, name) for name in package.__all__]
    for function in [x for x in public if callable(x) and not typing.is_typeddict(x)]:
        taken = inspect.signature(function).parameters.values()
        defaults = {x.name: x.default for x in taken if x.default not in (x.empty, None)}
        for group in groups:
            own = {x.name: x.default for x in dataclasses.fields(group)}
            if 3 * len(own.keys() & {x.name for x in taken}) > 2 * len(own):
                shared = [
                    x for x in own if x in defaults and own[x] not in (None, dataclasses.MISSING)
                ]
                assert {x: defaults[x] for x in shared} == {x: own[x] for x in shared}, function
