"""Turn a function that returns a `Result` into a command."""

import contextlib
import dataclasses
import inspect
import typing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from postprint.catalog import METHODS
from postprint.core import extras
from postprint.core.console import flags
from postprint.core.errors import Notice, PostprintWarning
from postprint.core.overwriting import guarding
from postprint.core.progress import showing_progress
from postprint.core.serialization import plain, to_json
from postprint.core.text import escape_controls
from postprint.core.voice import Shell, speaking_to, voiced


@dataclass(frozen=True)
class Result:
    """What a verb found.

    Attributes:
        data: The `--json` object: a mapping or a dataclass. `warnings` is added to it, and
            an empty `files` if it has none.
        summary: What is printed without `--json`. May be empty.
        status: The exit status: 0, or 1 when a valid question was answered "no".
    """

    data: Any
    summary: str
    status: int = 0


def finish(
    data: Any,
    summary: str,
    files: Iterable[Path | str | None],
    plot: Path | None = None,
    draw: Callable[[Path], object] | None = None,
    *,
    status: int = 0,
) -> Result:
    """Draw the plot if one was asked for, and return a result that names all written files.

    A `None` among `files` is an output that was not asked for.
    """
    written = [file for file in files if file]
    if plot and draw:
        draw(plot)
        written.append(plot)
    wrote = f"Wrote {', '.join(map(str, written))}." if written else ""
    return Result(
        {**plain(data), "files": written}, "\n".join(filter(None, [summary, wrote])), status
    )


@dataclass
class Session:
    """How the running command speaks. The commands that a demo runs report to its session."""

    json: bool
    quiet: bool
    notices: list[Notice] = dataclasses.field(default_factory=list)
    steps: list[dict[str, Any]] = dataclasses.field(default_factory=list)


current_session: ContextVar[Session | None] = ContextVar("current_session", default=None)

_Verb = TypeVar("_Verb", bound=Callable[..., Result])
_renamed: dict[str, Mapping[str, str]] = {}
_OUTPUT_PARAMETERS = {"out", "plot", "html"}
_Force = Annotated[
    bool, typer.Option("--force", help="Replace files that this command would otherwise keep.")
]


def make_app(summary: str, *, example: str | Sequence[str], **settings: Any) -> typer.Typer:
    """Return a group of commands with postprint's plain, quick help."""
    return typer.Typer(
        help=summary,
        epilog=_epilog(example),
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # importing rich would triple the time of --help
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


def method_app(
    name: str,
    *,
    example: str | Sequence[str],
    details: str = "",
    renamed: Mapping[str, str] | None = None,
) -> typer.Typer:
    """Return the group that holds a method's verbs, which by default require its extra.

    `renamed` gives the flag of each Python argument whose name differs from it, for messages.
    """
    _renamed[name] = {"random_state": "--seed", **(renamed or {})}
    return make_app(f"{METHODS[name].job}.\n\n{details}".strip(), example=example, name=name)


def verb(
    app: typer.Typer,
    *,
    example: str | Sequence[str],
    name: str | None = None,
    needs_extra: bool = True,
    writes: bool = False,
) -> Callable[[_Verb], _Verb]:
    """Register a function as a command, with `--json`, `--quiet` and warnings handled for it.

    A parameter whose type is a dataclass stands for a group of flags, one for each field.
    That is how several verbs share their flags. A verb with `out`, `plot` or `html` also gets
    `--force`, and one named `demo` keeps to the demos' rule in its `out`: see `core.overwriting`.

    Args:
        app: The group to join.
        example: One or more whole command lines, shown by `--help`.
        name: The command's name, if not the function's.
        needs_extra: False if the verb asks for an extra itself, once it has seen its input.
        writes: True to add `--force` to a verb whose output has some other name.
    """

    def register(function: _Verb) -> _Verb:
        parameters, groups = _flatten_parameters(function)
        if writes or _OUTPUT_PARAMETERS & {parameter.name for parameter in parameters}:
            parameters.append(_keyword("force", _Force, False))
        parameters += [_keyword("json", flags.Json, False), _keyword("quiet", flags.Quiet, False)]

        parameters.insert(0, _keyword("invoked", typer.Context, inspect.Parameter.empty))
        own_name = name or function.__name__

        def command(*, invoked: typer.Context, json: bool, quiet: bool, **given: Any) -> None:
            method = METHODS.get(str(app.info.name))
            if needs_extra and method and method.extra:
                extras.require(method.extra, f"postprint {method.name}")
            words, force = invoked.command_path.partition(" ")[2], given.pop("force", False)
            with speaking_to(_shell_of(invoked)):
                for group_name, group in groups.items():
                    values = {x.name: given.pop(x.name) for x in dataclasses.fields(group)}
                    given[group_name] = group(**values)
                folder = given.get("out") if own_name == "demo" else None
                with guarding(words, force=force, folder=folder):
                    status = _run(lambda: function(**given), Session(json, quiet))
            raise typer.Exit(status)

        command.__doc__ = function.__doc__
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(own_name, epilog=_epilog(example))(command)
        return function

    return register


def _shell_of(invoked: typer.Context) -> Shell:
    verbs = getattr(invoked.parent and invoked.parent.command, "commands", {})
    words = invoked.command_path.split()
    renamed = next((_renamed[word] for word in words if word in _renamed), {})

    def spellings(parameters: Iterable[Any]) -> dict[str, tuple[str, ...]]:
        options = [x for x in parameters if x.param_type_name == "option"]
        flags = {x.opts[0]: (x.opts[0], *x.secondary_opts) for x in options}
        names = {x.name: x.opts[0] for x in options}
        names |= {flag.lstrip("-").replace("-", "_"): flag for flag in flags}
        return {name: flags[flag] for name, flag in {**names, **renamed}.items() if flag in flags}

    own = invoked.command.params
    others = spellings(x for sibling in verbs.values() for x in sibling.params)
    arguments = [x for x in own if x.param_type_name != "option"]
    others |= {str(x.name): ((x.metavar or str(x.name).upper()).strip("[]."),) for x in arguments}
    values = [x if isinstance(x, list | tuple) else [x] for x in invoked.params.values()]
    return Shell(
        flags=spellings(own),
        others={name: flags for name, flags in others.items() if name not in verbs},
        typed={str(value) for group in values for value in group},
    )


def _run(work: Callable[[], Result], session: Session) -> int:
    outer = current_session.get()
    if outer:
        session = Session(outer.json, outer.quiet)
    token = current_session.set(session)
    try:
        with _collecting_warnings(session), showing_progress(not session.quiet):
            result = work()
    finally:
        current_session.reset(token)

    data = plain(result.data)
    for notice in data.pop("warnings", ()):
        _add_notice(session, notice)
    data.setdefault("files", [])
    data["warnings"] = session.notices
    if outer:
        outer.steps.append(data)
    if not session.json and result.summary:
        typer.echo(escape_controls(result.summary))
    elif session.json and not outer:
        typer.echo(to_json(data))
    return result.status


@contextlib.contextmanager
def _collecting_warnings(session: Session) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("always", PostprintWarning)
        show_other = warnings.showwarning

        def show(message: Warning | str, *details: Any, **named: Any) -> None:
            if isinstance(message, PostprintWarning):
                _add_notice(session, Notice(code=message.code, message=message.message))
            else:
                show_other(message, *details, **named)

        warnings.showwarning = show
        yield


def _add_notice(session: Session, notice: Notice) -> None:
    notice = Notice(code=notice["code"], message=voiced(notice["message"]))  # if from a worker
    if notice not in session.notices:
        session.notices.append(notice)
        if not session.json:
            message = escape_controls(notice["message"])
            typer.echo(f"warning: {message} [{notice['code']}]", err=True)


def _flatten_parameters(
    function: Callable[..., Any],
) -> tuple[list[inspect.Parameter], Mapping[str, Any]]:
    """Return a function's parameters with each dataclass opened out, and those dataclasses."""
    parameters, groups = [], {}
    hints = typing.get_type_hints(function, include_extras=True)
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(hints[name]):
            groups[name] = hints[name]
            parameters += _flatten_parameters(hints[name])[0]
        else:
            parameters.append(_keyword(name, hints[name], parameter.default))
    return parameters, groups


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _epilog(example: str | Sequence[str]) -> str:
    lines = [example] if isinstance(example, str) else example
    # A paragraph that opens with a backspace is not re-wrapped.
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)
