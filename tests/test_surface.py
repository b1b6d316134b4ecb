"""What the docs show keeps working: no documented name, argument or flag disappears.

`test_verbs.py` does the same for JSON keys.
"""

import dataclasses
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest
import typer

from postprint.catalog import METHODS
from postprint.cli import root

PACKAGES = {name: method.package for name, method in METHODS.items()}
PACKAGES |= {"llm": "postprint.llm", "postprint": "postprint"}
DOCS = Path(__file__).parent.parent / "docs"
REFERENCE = re.findall(r"(?:::: |\. `)(postprint[\w.]+)", (DOCS / "reference.md").read_text())
PAGES = "".join(page.read_text() for page in DOCS.rglob("*.md"))
# A constructor is a promise only if users call it. They do not call these, nor most dataclasses'.
ONLY_RETURNED = {
    "BrainData",
    "ChatModel",
    "Codec",
    "Game",
    "Hypotheses",
    "PolicyRule",
    "Profile",
    "Tracker",
    "UpgradeHandle",
}
BUILT_RECORDS = {"Stat", "Task"}


def arguments_of(function):
    """Return each argument's name, each one's place if it has one, and which must be given."""
    taken = [x for x in inspect.signature(function).parameters.values() if x.name[0] != "_"]
    taken = [each for each in taken if each.name not in ("self", "cls")]
    named = [x for x in taken if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    placed = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
    return {
        *(each.name for each in named if each.name not in placed),
        *(f"{place}={name}" for place, name in enumerate(placed)),
        *("**" for each in taken if each.kind is each.VAR_KEYWORD),
        f"needs({','.join(each.name for each in named if each.default is each.empty)})",
    }


def is_documented(key, kind, ours):
    """The reference shows a record's fields, and members that a docstring describes."""
    member = inspect.getattr_static(kind, key, None)
    has_own = hasattr(member, "__get__") and inspect.getdoc(getattr(kind, key))
    in_class = re.search(rf"\b{key}\b", " ".join(base.__doc__ or "" for base in ours))
    is_field = key in getattr(kind, "__dataclass_fields__", ())
    return bool(has_own or in_class or is_field or re.search(rf"[.`]{key}\b", PAGES))


def describe_class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("postprint")]
    members = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
    members = {key for key in members if not key.startswith("_") or key == "__call__"}
    # scikit-learn writes its `set_*_request` methods into each class.
    members = {key for key in members if not key.endswith("_request")}
    members = {key for key in members if is_documented(key, kind, ours)}
    yield name, members
    is_record = dataclasses.is_dataclass(kind) or "__init__" not in {
        x for b in ours for x in vars(b)
    }
    if kind.__name__ in BUILT_RECORDS or not (is_record or kind.__name__ in ONLY_RETURNED):
        yield f"{name}()", arguments_of(kind.__init__)
    for key in members:
        if inspect.isfunction(member := getattr(kind, key, None)) or inspect.ismethod(member):
            yield f"{name}.{key}()", arguments_of(member)


def describe(package):
    others = [x for x in PACKAGES.values() if x.startswith(f"{package}.")]
    listed = [
        x for x in REFERENCE if x.startswith(f"{package}.") and not x.startswith(tuple(others))
    ]
    for path in listed:
        name, value = path.removeprefix(f"{package}."), pkgutil.resolve_name(path)
        if inspect.isclass(value):
            yield from describe_class(name, value)
        else:
            yield f"{name}()", arguments_of(value)


def choices_of(annotation):
    parts = typing.get_args(annotation)
    is_literal = typing.get_origin(annotation) is typing.Literal
    return parts if is_literal else [choice for part in parts for choice in choices_of(part)]


def flags_of(command):
    """Return the flags, the choices of each, the number of arguments, and what must be given."""
    options = [each for each in command.params if each.param_type_name == "option"]
    arguments = [each for each in command.params if each not in options]
    needed = [each.opts[0] for each in options if each.required]
    needed += [str(place) for place, each in enumerate(arguments) if each.required]
    return {
        *(flag for each in options for flag in (*each.opts, *each.secondary_opts)),
        *(
            f"{x.opts[0]}={choice}"
            for x in options
            for choice in choices_of(x.type_descriptor.annotation)
        ),
        *(f"{place}{'...' * (each.nargs == -1)}" for place, each in enumerate(arguments)),
        f"needs({','.join(sorted(needed))})",
    }


@pytest.mark.parametrize("name", PACKAGES)
def test_python_names_and_arguments_stay(name, keep_promises):
    keep_promises(name, "python", dict(describe(PACKAGES[name])))


@pytest.mark.parametrize("name", METHODS)
def test_flags_stay(name, verbs_of, keep_promises):
    keep_promises(name, "flags", {verb: flags_of(each) for verb, each in verbs_of(name).items()})


def test_the_flags_of_the_root_commands_stay(keep_promises):
    commands = typer.main.get_command(root.app).commands
    own = {verb: flags_of(each) for verb, each in commands.items() if verb not in METHODS}
    keep_promises("postprint", "flags", own)


def test_a_lost_renamed_or_newly_needed_argument_changes_the_surface():
    promised = arguments_of(lambda rows, size=1, *, seed=0: None)
    assert promised <= arguments_of(lambda rows, size=1, more=2, *, seed=0, jobs=1: None)
    for broken in (
        lambda rows, size=1: None,
        lambda table, size=1, *, seed=0: None,
        lambda rows, *, size=1, seed=0: None,
        lambda rows, size=1, *, seed: None,
    ):
        assert not promised <= arguments_of(broken)


def test_the_record_notices_a_loss_and_an_addition(keep_promises, monkeypatch):
    monkeypatch.delenv("RECORD_SURFACE", raising=False)
    with pytest.raises(AssertionError, match="are gone"):
        keep_promises("flownet", "flags", {"run": ["--out"]})
    with pytest.raises(AssertionError, match="make surface"):
        keep_promises("flownet", "routes", {"GET": ["/"]})
