"""`postprint branching`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.files import check_output, check_output_folder, check_writable
from postprint.core.serialization import plain
from postprint.core.text import format_number, format_table
from postprint.optimization.branching.algorithm.features import FEATURES, NATIVE_ONLY
from postprint.optimization.branching.cli.flags import (
    Calls,
    Files,
    Objective,
    PolicyName,
    PolicyOut,
    Settings,
    SolveFlags,
    parse_size,
)

if TYPE_CHECKING:
    from postprint.optimization.branching import Policy

app = method_app(
    "branching",
    details="A policy is a short formula that tells SCIP which variable to branch on. It changes "
    "the time to the optimum, not the optimum, and suits only problems like those it was found on.",
    example=["postprint branching discover problems/ --out my.branch", "postprint branching demo"],
)


@verb(
    app,
    example=[
        "postprint branching discover problems/ --out my.branch --budget 600",
        "postprint branching discover problems/ --out my.branch --llm openai/MODEL",
    ],
)
def discover(
    *,
    files: Files,
    out: PolicyOut,
    llm: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="hf/NAME or openai/MODEL. If unset, mutation proposes."),
    ] = None,
    iterations: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most programs to propose.")
    ] = 20,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="End the search after this much solver CPU time."),
    ] = None,
    calls: Calls = 24,
    objective: Objective = "nodes",
    search_settings: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Settings for the search alone. lean is much quicker."),
    ] = None,
    solving: SolveFlags,
) -> Result:
    """Search for a policy on 8 files, and test it against SCIP's default on the rest.

    Give 12 files or more. After an interrupt, the same command resumes.
    """
    from postprint.optimization.branching.api import discovery
    from postprint.optimization.branching.display import text

    found = discovery.discover(
        files,
        llm=llm,
        iterations=iterations,
        calls=calls,
        budget=budget,
        objective=objective,
        search_settings=search_settings,
        out=out,
        **vars(solving),
    )
    names = ("proposals", "invalid", "duplicates", "history", "split", "solves", "search_seconds")
    data = {**_about(found.policy), **plain(found.comparison)}
    data |= {name: getattr(found, name) for name in names}
    summary = (
        f"{text.describe_policy(found.policy)}\n{text.describe_search(found)}\n\n"
        f"{text.describe_comparison(found.comparison)}\nWrote {out}."
    )
    return Result({**data, "files": [out]}, summary)


@verb(app, example="postprint branching tune general train/ --out tuned.branch")
def tune(
    *,
    policy: PolicyName,
    files: Files,
    out: PolicyOut,
    calls: Calls = 24,
    objective: Objective = "nodes",
    solving: SolveFlags,
) -> Result:
    """Tune a policy's parameters on some files. Then test it on others, with `compare`."""
    from postprint.optimization.branching.api.tuning import run_tuning
    from postprint.optimization.branching.display.text import describe_policy

    if Path(policy).resolve() == out.resolve():  # tuned in place, so its program is kept
        check_output(out, is_spent=True)
    tuned = run_tuning(policy, files, calls=calls, objective=objective, out=out, **vars(solving))
    before, after = (format_number(each, digits=3) for each in (tuned.before, tuned.after))
    summary = (
        f"{describe_policy(tuned.policy)}\nTypical {objective} on the files it was tuned on: "
        f"{before} before, {after} after. Other files will gain less.\nWrote {out}."
    )
    figures = {name: getattr(tuned, name) for name in ("before", "after", "instances", "solves")}
    data = {**_about(tuned.policy), "objective": objective, **figures, "files": [out]}
    return Result(data, summary)


@verb(app, example="postprint branching compare my.branch test/ --seeds 3")
def compare(
    *,
    policy: PolicyName,
    files: Files,
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Solves of each file by each rule.")
    ] = 1,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the JSON. Only then does a rerun resume."),
    ] = None,
    solving: SolveFlags,
) -> Result:
    """Time a policy against SCIP's relpscost and pscost, and say whether to use it."""
    from postprint.optimization.branching import Policy
    from postprint.optimization.branching.algorithm.policy import describe_origin
    from postprint.optimization.branching.api import comparison
    from postprint.optimization.branching.display.text import describe_comparison

    loaded = Policy.load(policy)
    written = [check_writable(out, inputs=[policy])] if out else []
    found = comparison.compare({"policy": loaded}, files, seeds=seeds, out=out, **vars(solving))
    lines = [describe_comparison(found), describe_origin(loaded.origin)]
    lines += [f"Wrote {path}." for path in written]
    return Result({**_about(loaded), **plain(found), "files": written}, "\n".join(lines))


@verb(app, example="postprint branching solve my.branch monday.mps --out monday.sol")
def solve(
    *,
    policy: PolicyName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Any file that SCIP reads.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.sol", help="Write the best solution here.")
    ] = None,
    settings: Settings = "default",
    time_limit: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The longest solve. It then gives its best solution."),
    ] = None,
    seed: flags.Seed = 0,
) -> Result:
    """Solve one file by a policy. The exit status is 1 if no solution is found."""
    from postprint.optimization.branching import Policy
    from postprint.optimization.branching.algorithm.policy import describe_origin
    from postprint.optimization.branching.api import solving
    from postprint.optimization.branching.display.text import describe_solve

    loaded = Policy.load(policy)
    if out:
        check_writable(out, inputs=[policy])
    found = solving.solve(
        loaded, file, settings=settings, time_limit=time_limit, seed=seed, out=out
    )
    written = [out] if out and found.objective is not None else []
    lines = [describe_solve(found), describe_origin(loaded.origin)]
    if out:
        lines.append(f"Wrote {out}." if written else f"With no solution, {out} was not written.")
    data = {**plain(found), "origin": loaded.origin, "files": written}
    return Result(data, "\n".join(lines), int(found.objective is None))


@verb(app, example="postprint branching generate auction --out auctions -n 16 --size 50,200")
def generate(
    *,
    family: Annotated[
        Literal["auction", "setcover", "indset"], typer.Argument(help="The kind of problem.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the LP files.")],
    count: Annotated[
        int, typer.Option("-n", min=1, metavar="N", help="The problems to write.")
    ] = 16,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="items,bids (50,200); rows,columns (200,200); or nodes,affinity (110,10).",
        ),
    ] = None,
    seed: flags.Seed = 0,
) -> Result:
    """Write synthetic problems to try the other verbs on."""
    from postprint.optimization.branching.files import generators

    chosen = generators.FAMILIES[family].size if size is None else parse_size(size)
    paths = generators.generate(family, out, count=count, size=chosen, seed=seed)
    data = {"family": family, "size": chosen, "synthetic": True, "files": paths}
    return Result(data, f"Wrote {count} synthetic {family} problem{'s' * (count > 1)} to {out}.")


@verb(app, example="postprint branching features")
def features() -> Result:
    """List what a policy can know about a branching candidate."""
    rows = [
        {"name": name, "meaning": meaning, "native_only": name in NATIVE_ONLY}
        for name, meaning in FEATURES.items()
    ]
    marked = [[name + " *" * (name in NATIVE_ONLY), meaning] for name, meaning in FEATURES.items()]
    table = format_table(["feature", "meaning"], marked)
    return Result({"features": rows}, f"{table}\n\n* Only with the native backend.")


@verb(app, example="postprint branching demo --out branching-demo")
def demo(*, out: flags.DemoFolder = Path("branching-demo"), seed: flags.Seed = 0) -> Result:
    """Write synthetic auctions, and run the ordinary commands on them."""
    from postprint.optimization.branching.files import generators

    folder, policy = check_output_folder(out) / "auctions", out / "auction.branch"
    files = generators.generate("auction", folder, count=16, size=(30, 120), seed=seed)
    common = ["--settings", "lean", "--seed", seed]
    return run_demo(
        app,
        intro="Synthetic example: 16 small auctions, and a very short search.",
        inputs=files,
        commands=[
            ["discover", folder, "--out", policy, "--iterations", 1, "--calls", 4, *common],
            ["solve", policy, files[0], "--out", out / "auction-001.sol", *common],
        ],
    )


def _about(policy: "Policy") -> dict[str, Any]:
    return {"program": policy.text, "origin": policy.origin}
