"""`postprint branching`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output_folder, check_plot
from postprint.core.serialization import plain
from postprint.core.text import format_number, format_table
from .algorithm.features import FEATURES, NATIVE_ONLY
from .options import DiscoverOptions, KeepSettings, SettingsName, SolveOptions, TuneOptions

if TYPE_CHECKING:
    from .algorithm.comparison import Comparison
    from .files.policies import Policy

app = method_app(
    "branching",
    details="A policy is a short formula that tells SCIP which variable to branch on, and the "
    "settings that go with it. It changes the time to the optimum, not the optimum, and suits only "
    "problems like those it was found on.",
    example=["postprint branching discover problems/ --out my.branch", "postprint branching demo"],
)

_Policy = Annotated[
    str,
    typer.Argument(metavar="POLICY", help="A .branch file, or a built-in policy: start, general."),
]
_Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILES...", help="MPS, LP or other files that SCIP reads, or folders."),
]
_PolicyOut = Annotated[Path, typer.Option(metavar="P.branch", help="The policy file to write.")]


@verb(
    app,
    example=[
        "postprint branching discover problems/ --out my.branch --budget 600",
        "postprint branching discover problems/ --out my.branch --llm openai/MODEL",
    ],
)
def discover(
    *,
    files: _Files,
    out: _PolicyOut,
    plot: flags.Plot = None,
    options: DiscoverOptions,
    tuning: TuneOptions,
) -> Result:
    """Find fast settings and a policy on 8 files, and test them on the rest.

    Give 12 files or more. The settings are also written to P.branch.set, for plain SCIP. After
    an interrupt, the same command resumes.
    """
    from .api import search
    from .display import text as display
    from .files.recommendations import outputs_of

    check_plot(plot, inputs=[out])
    found = search.discover(files, out=out, **vars(options), **vars(tuning))
    names = ["proposals", "invalid", "duplicates", "history", "split", "solves", "search_seconds"]
    names += ["switches", "race"]
    data = {**_about(found.policy), **plain(found.comparison)}
    data |= {name: getattr(found, name) for name in names}
    summary = (
        f"{display.describe_policy(found.policy)}\n"
        f"{display.describe_race(found.switches, len(found.race))}\n"
        f"{display.describe_search(found.history, found.solves, found.search_seconds)}\n\n"
        f"{display.describe_comparison(found.comparison)}"
    )
    return finish(data, summary, outputs_of(out), plot, _drawer(found.comparison))


@verb(app, example="postprint branching tune general train/ --out tuned.branch")
def tune(*, policy: _Policy, files: _Files, out: _PolicyOut, options: TuneOptions) -> Result:
    """Tune a policy's parameters on some files. Then test it on others, with `compare`."""
    from .api.search import run_tuning
    from .display.text import describe_policy

    tuned = run_tuning(policy, files, out=out, **vars(options))
    before, after = (format_number(each, digits=3) for each in (tuned.before, tuned.after))
    summary = (
        f"{describe_policy(tuned.policy)}\nTypical {options.objective} on the files it was tuned "
        f"on: {before} before, {after} after. Other files will gain less."
    )
    if tuned.policy.verdict not in (None, "use_policy"):
        summary += "\nIt lost its last test, so it does not branch until it wins `compare --save`."
    figures = {name: getattr(tuned, name) for name in ("before", "after", "instances", "solves")}
    data = {**_about(tuned.policy), "objective": options.objective, **figures}
    return finish(data, summary, [out])


@verb(app, example="postprint branching compare my.branch test/ --seeds 3")
def compare(
    *,
    policy: _Policy,
    files: _Files,
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Solves of each file by each rule.")
    ] = 1,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the JSON. Only then does a rerun resume."),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="P.branch", help="Save the policy with this verdict, and its .set."),
    ] = None,
    plot: flags.Plot = None,
    keep_settings: KeepSettings = False,
    options: SolveOptions,
) -> Result:
    """Time a policy and settings against SCIP's relpscost and pscost, and say what to use."""
    from .api import comparison
    from .display.text import describe_comparison, describe_origin
    from .files.policies import Policy
    from .files.recommendations import outputs_of

    loaded = Policy.load(policy)
    check_plot(plot, inputs=[policy, out, save])
    found = comparison.compare(
        {"policy": policy},
        files,
        seeds=seeds,
        keep_settings=keep_settings,
        out=out,
        save=save,
        **vars(options),
    )
    summary = f"{describe_comparison(found)}\n{describe_origin(loaded.origin)}"
    written = [out, *outputs_of(save)]
    return finish({**_about(loaded), **plain(found)}, summary, written, plot, _drawer(found))


@verb(app, example="postprint branching solve my.branch monday.mps --out monday.sol")
def solve(
    *,
    policy: _Policy,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Any file that SCIP reads.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.sol", help="Write the best solution here.")
    ] = None,
    settings: SettingsName = SolveOptions.settings,
    time_limit: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The longest solve. It then gives its best solution."),
    ] = None,
    seed: flags.Seed = 0,
) -> Result:
    """Solve one file by a policy and its settings. The exit status is 1 if no solution is found."""
    from .api import solving
    from .display.text import describe_origin, describe_solve
    from .files.policies import Policy

    origin = Policy.load(policy).origin
    found = solving.solve(
        policy, file, settings=settings, time_limit=time_limit, seed=seed, out=out
    )
    data = {**plain(found), "origin": origin}
    summary = f"{describe_solve(found)}\n{describe_origin(origin)}"
    if found.objective is not None:
        return finish(data, summary, [out])
    unwritten = f"\nWith no solution, {out} was not written." if out else ""
    return Result(data, summary + unwritten, 1)


@verb(app, example="postprint branching generate auction --out auctions -n 16 --size 50,200")
def generate(
    *,
    family: Annotated[
        Literal["auction", "setcover", "indset", "facility", "knapsack", "assignment"],
        typer.Argument(help="The kind of problem."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the LP files.")],
    count: Annotated[
        int, typer.Option("-n", min=1, metavar="N", help="The problems to write.")
    ] = 16,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="By family: items,bids (50,200); rows,columns (200,200); nodes,affinity (110,10); "
            "customers,sites (30,30); items,constraints (30,5); jobs,agents (18,4).",
        ),
    ] = None,
    seed: flags.Seed = 0,
) -> Result:
    """Write synthetic problems to try the other verbs on."""
    from .files import generators

    chosen = generators.FAMILIES[family].size if size is None else _parse_size(size)
    paths = generators.generate(family, out, count=count, size=chosen, seed=seed)
    data = {"family": family, "size": chosen, "synthetic": True, "files": paths}
    problems = "problem" if count == 1 else "problems"
    return Result(data, f"Wrote {count} synthetic {family} {problems} to {out}.")


@verb(app, example="postprint branching features")
def features() -> Result:
    """List what a policy can know about a branching candidate."""
    rows = [
        {"name": name, "meaning": meaning, "native_only": name in NATIVE_ONLY}
        for name, meaning in FEATURES.items()
    ]
    marked = [[f"{x} *" if x in NATIVE_ONLY else x, meaning] for x, meaning in FEATURES.items()]
    table = format_table(["feature", "meaning"], marked)
    return Result({"features": rows}, f"{table}\n\n* Only with the native backend.")


@verb(app, example="postprint branching demo --out branching-demo")
def demo(*, out: flags.DemoFolder = Path("branching-demo"), seed: flags.Seed = 0) -> Result:
    """Write synthetic auctions, and run the ordinary commands on them."""
    from .files import generators

    folder, policy = check_output_folder(out) / "auctions", out / "auction.branch"
    files = generators.generate("auction", folder, count=16, size=(22, 80), seed=seed)
    solution, plot = out / "auction-001.sol", out / "times.png"
    return run_demo(
        app,
        intro="Synthetic example: 16 small auctions, and only a short race among settings.",
        inputs=files,
        commands=[
            ["solve", "general", files[0], "--out", solution, "--settings", "lean", "--seed", seed],
            ["discover", folder, "--out", policy, "--budget", 0.1, "--plot", plot, "--seed", seed],
        ],
    )


def _drawer(comparison: "Comparison") -> Callable[[Path], Path]:
    def draw(path: Path) -> Path:
        from .display.plots import plot_times

        return plot_times(comparison, path)

    return draw


def _about(policy: "Policy") -> dict[str, Any]:
    return {"program": policy.text, "origin": policy.origin}


def _parse_size(text: str) -> tuple[int, int]:
    try:
        first, second = map(int, text.split(","))
    except ValueError:
        raise InputError(
            f'--size: expected two whole numbers, found "{text}". Write it as in 50,200.'
        ) from None
    return first, second
