"""`postprint tpop profile`. Heavy imports are inside the verbs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from postprint.core import extras
from postprint.core.console import Result, flags, make_app, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output, check_writable, write_output
from postprint.core.serialization import to_json
from postprint.core.text import format_table
from .. import options as own
from ..display import describe, show_words

if TYPE_CHECKING:
    from ..api.profile import Profile
    from ..api.session import TPOP

app = make_app(
    "List, show, export, refit or delete profiles.",
    example="postprint tpop profile show --user ada",
    name="profile",
)


def profile_data(user: str | None, profile: "Profile", path: Path | None) -> dict[str, Any]:
    """Return the keys that every verb's JSON has."""
    return {"user": user, **profile.summary(), "profile": path}


def model_of(path: Path, model: str | None) -> str:
    """Return the model that was named, or else the one that a saved profile was learned on."""
    from ..api.profile import Profile

    if name := model or Profile.load(path).summary()["model"]:
        return str(name)
    raise InputError(f"{path}: its model has no name. Give the model's folder with --model.")


def open_session(path: Path, model: str | None, device: str, **settings: Any) -> "TPOP":
    """Return a session on a user's file."""
    extras.require("tpop", "postprint tpop")
    name = model_of(path, model)  # a damaged file is refused before the slow import
    from ..api.session import TPOP

    return TPOP(name, profile=path, device=device, **settings)


@verb(app, name="list", example="postprint tpop profile list --profiles tpop-profiles")
def list_profiles(*, profiles: own.Profiles = own.FOLDER) -> Result:
    """Show every user who has a profile."""
    from ..api.profile import read_folder

    rows = [profile_data(*found) for found in read_folder(profiles)]
    columns = ["user", "rounds", "ties", "reward", "model"]
    table = format_table(columns, [[row[column] for column in columns] for row in rows])
    return Result({"profiles": rows}, table if rows else f"There is no profile in {profiles}.")


@verb(app, example="postprint tpop profile show --user ada")
def show(
    *,
    user: own.User,
    count: Annotated[
        int, typer.Option("-n", min=0, metavar="N", help="Words each way. 0 loads no model.")
    ] = 10,
    profiles: own.Profiles = own.FOLDER,
    model: own.Model = None,
    device: flags.Device = "auto",
) -> Result:
    """Show a profile, and the words that it raises and lowers most."""
    from ..api.profile import Profile
    from ..files import profile_files

    path = profile_files.existing_profile(profiles, user)
    data = profile_data(user, Profile.load(path), path)
    if not (count and data["rounds"] and data["reward"] == "token"):
        return Result(data | {"raised": None, "lowered": None}, describe(data))
    words = open_session(path, model, device).words(count)
    return Result(data | words, f"{describe(data)}\n{show_words(words)}")


@verb(app, example="postprint tpop profile export --user ada --out logit_bias.json")
def export(
    *,
    user: own.User,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the map here, and do not print it.")
    ] = None,
    count: Annotated[
        int, typer.Option("-n", min=1, metavar="N", help="The most tokens to give.")
    ] = 300,
    strength: own.Strength = 1.0,
    profiles: own.Profiles = own.FOLDER,
    model: own.Model = None,
    device: flags.Device = "auto",
) -> Result:
    """Give the strongest token biases as a logit_bias map, which approximates the profile."""
    from ..files import profile_files

    path = profile_files.existing_profile(profiles, user)
    if out:
        check_output(out, inputs=[path], suffixes=[".json"])
    session = open_session(path, model, device)
    biases = {str(k): bias for k, bias in session.logit_bias(count, strength=strength).items()}
    files = [write_output(out, to_json(biases) + "\n")] if out else []
    data = profile_data(user, session.profile, path) | {"logit_bias": biases, "files": files}
    wrote = (
        f"Wrote {len(biases)} token biases to {out}. They approximate the profile, and suit only "
        f"a server that runs {data['model']}."
    )
    return Result(data, wrote if out else to_json(biases, indent=None))


@verb(app, example="postprint tpop profile refit --user ada --model my-next-model")
def refit(
    *,
    user: own.User,
    model: own.Model = None,
    learning: own.RewardOptions,
    profiles: own.Profiles = own.FOLDER,
    device: flags.Device = "auto",
) -> Result:
    """Rebuild a profile from its stored texts, for another model or reward."""
    from postprint.core.runs import hold_lock
    from ..api.profile import Profile
    from ..files import profile_files

    extras.require("tpop", "postprint tpop")
    path = check_writable(profile_files.existing_profile(profiles, user))
    with hold_lock(path):
        profile = Profile.load(path).refit(model_of(path, model), device=device, **vars(learning))
        profile.save(path)
    data = profile_data(user, profile, path)
    return Result(data | {"files": [path]}, describe(data))


@verb(app, example="postprint tpop profile delete --user ada")
def delete(*, user: own.User, profiles: own.Profiles = own.FOLDER) -> Result:
    """Delete a user's profile, with every text that it holds."""
    from ..files import profile_files

    profile_files.delete_profile(path := profile_files.existing_profile(profiles, user))
    return Result({"user": user, "profile": path}, f"Deleted {path}.")
