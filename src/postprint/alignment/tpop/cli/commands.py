"""`postprint tpop`. Heavy imports are inside the verbs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.checks import check_number
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.console.verbs import current_session
from postprint.core.errors import InputError
from postprint.core.files import check_output_folder, check_plot, check_writable, write_output
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.progress import note, progress
from .. import display
from .. import options as own
from ..display import describe
from . import profile_commands
from .profile_commands import profile_data

app = method_app(
    "tpop",
    details="The model's weights never change. Each user's choices go into a small profile.",
    example=[
        "postprint tpop chat --user ada",
        'postprint tpop generate --user ada "How do I start running?" --compare',
        "postprint tpop demo",
    ],
)
app.add_typer(profile_commands.app)


@verb(
    app,
    example=[
        "postprint tpop chat --user ada",
        "postprint tpop chat --user ada --model my-model --prompts questions.txt",
    ],
)
def chat(
    *,
    user: own.User,
    model: Annotated[
        str | None,
        typer.Option(metavar="ID", help=f"The profile's, or for a new one {own.CHAT_MODEL}."),
    ] = None,
    profiles: own.Profiles = own.FOLDER,
    prompts: own.Prompts = None,
    learning: own.RewardOptions,
    strength: own.Strength = 1.0,
    max_new_tokens: own.MaxNewTokens = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Type prompts and pick between two replies. Every choice is saved at once."""
    from postprint.core.console.terminal import Terminal
    from ..files import profile_files
    from ..files.prompts import read_prompts

    check_number("--strength", strength)
    listed = read_prompts(prompts) if prompts else None
    path = check_writable(profile_files.writable_profile(profiles, user))
    name = profile_commands.model_of(path, model) if path.exists() else model or own.CHAT_MODEL
    note(f"Loading {name} ...")
    session = profile_commands.open_session(
        path, name, device, max_new_tokens=max_new_tokens, seed=seed, **vars(learning)
    )
    from .chat import Chat

    speaking = current_session.get()
    terminal, status = Terminal(to_stderr=bool(speaking and speaking.json)), 0
    terminal.say(describe(profile_data(user, session.profile, path)))
    try:
        Chat(session, terminal, listed, strength).run()
    except KeyboardInterrupt:
        terminal.say("\n")
        status = 130
    data = profile_data(user, session.profile, path if path.exists() else None)
    return Result(data | {"files": [path] if path.exists() else []}, describe(data), status)


@verb(
    app,
    example=[
        'postprint tpop generate --user ada "How do I start running?" --compare',
        "postprint tpop generate --user ada --prompts questions.jsonl --json",
    ],
)
def generate(
    *,
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="What to answer.")
    ] = None,
    user: own.User,
    prompts: own.Prompts = None,
    strength: own.Strength = 1.0,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show the unsteered reply too.")
    ] = False,
    max_new_tokens: own.MaxNewTokens = None,
    profiles: own.Profiles = own.FOLDER,
    model: own.Model = None,
    device: flags.Device = "auto",
) -> Result:
    """Answer prompts to a user's taste. The profile is not changed."""
    from ..files import profile_files
    from ..files.prompts import read_prompts

    if (prompt is None) == (prompts is None):
        raise InputError("expected either PROMPT or --prompts. Give one of the two.")
    listed = read_prompts(prompts) if prompts else [prompt or ""]
    path = profile_files.existing_profile(profiles, user)
    session = profile_commands.open_session(path, model, device, max_new_tokens=max_new_tokens)
    from ..api.session import check_prompts

    check_prompts(session, listed)
    rows = []
    with progress("generating", len(listed), unit="prompt") as advance:
        for asked in listed:
            rows.append({"prompt": asked, "response": session.generate(asked, strength=strength)})
            if compare:
                rows[-1]["unsteered"] = session.generate(asked, strength=0)
            advance(1)
    shown = [display.show_response(row, with_prompt=bool(prompts)) for row in rows]
    data = profile_data(user, session.profile, path) | {"responses": rows}
    return Result(data, "\n\n".join(shown))


@verb(
    app,
    example=[
        "postprint tpop simulate --persona longwords --plot curve.png",
        'postprint tpop simulate --persona llm:openai/MODEL --taste "plain, warm replies"',
    ],
)
def simulate(
    *,
    persona: Annotated[
        str, typer.Option(metavar="NAME", help="short, longwords, uplifting, rm:ID or llm:SPEC.")
    ] = "short",
    taste: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What an llm: persona likes.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output to read of an rm: persona.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Duels to answer.")] = 20,
    held_out: Annotated[
        int, typer.Option(min=1, metavar="N", help="Prompts that are kept for measuring.")
    ] = 10,
    prompts: own.Prompts = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Save the profile under this new name.")
    ] = None,
    profiles: own.Profiles = own.FOLDER,
    model: own.NewModel = own.SMALL_MODEL,
    learning: own.RewardOptions,
    explore: Annotated[
        str, typer.Option(metavar="ucb|sample", help="How the second reply is found.")
    ] = "ucb",
    max_new_tokens: Annotated[
        int, typer.Option(min=1, metavar="N", help="The longest reply.")
    ] = 24,
    plot: flags.Plot = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Let a simulated user choose, and measure the learning curve on held-out prompts."""
    from postprint.alignment.judges import check_judge
    from ..api.personas import TASTES
    from ..files import profile_files
    from ..files.prompts import EVERYDAY, read_prompts

    check_judge("persona", persona, TASTES, taste=taste, label=label)
    listed = read_prompts(prompts) if prompts else EVERYDAY
    check_plot(plot, inputs=[prompts])
    path = None if user is None else profile_files.writable_profile(profiles, user)
    if path and path.exists():
        cause = "this user has a profile, and simulated answers would spoil it"
        refuse_unless_forced(path, cause, what="user")
        profile_files.delete_profile(path)
    from ..api import simulation
    from ..api.session import TPOP

    settings: dict[str, Any] = {"explore": explore, "max_new_tokens": max_new_tokens, "seed": seed}
    session = TPOP(model, profile=path, device=device, **settings | vars(learning))
    result = simulation.simulate(
        session, persona, rounds=rounds, prompts=listed, held_out=held_out, taste=taste, label=label
    )
    data = profile_data(user, session.profile, path) | {"persona": persona, **vars(result)}
    files = [path] if path and path.exists() else []
    summary = display.show_simulation(data, persona) + ("\n" if files or plot else "")
    return finish(data, summary, files, plot, lambda file: display.plot_curve(data, persona, file))


@verb(app, example="postprint tpop demo --out tpop-demo")
def demo(
    *,
    out: flags.DemoFolder = Path("tpop-demo"),
    model: own.NewModel = own.SMALL_MODEL,
    seed: flags.Seed = 0,
) -> Result:
    """Teach a small model the taste of a simulated user, and use the profile."""
    from ..files.prompts import EVERYDAY

    prompts = write_output(check_output_folder(out) / "prompts.txt", "\n".join(EVERYDAY) + "\n")
    user = f"simulated-{seed}"
    whose = ["--user", user, "--profiles", out / "profiles"]
    inputs = ["--prompts", prompts, "--model", model]
    small = ["--rounds", 3, "--held-out", 2, "--max-new-tokens", 8, "--seed", seed]
    return run_demo(
        app,
        intro="A demonstration with a simulated user who likes long words, and synthetic prompts. "
        "It is far too short to measure anything: `simulate` does by default. To be the user "
        "yourself, run `postprint tpop chat --user NAME`.",
        inputs=[prompts],
        commands=[
            ["simulate", "--persona=longwords", *inputs, *small, *whose],
            ["generate", "Why is the sea salty?", "--compare", *whose],
        ],
    )
