"""tpop's commands, each beside the same call in Python. See tests/test_verbs.py."""

import shutil
from pathlib import Path

from postprint.alignment.tpop import TPOP, Profile
from postprint.alignment.tpop.api.profile import read_folder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
USER, FILE = "--user simulated-3 --profiles demo/profiles", "demo/profiles/simulated-3.safetensors"


def prepare():
    Path("mixed").mkdir(exist_ok=True)
    shutil.copy(FILE, "mixed")
    Path("mixed/damaged.safetensors").write_text("no profile")


SAME = {
    f"profile show {USER}": lambda: TPOP(MODEL, profile=FILE).words(),
    "profile list --profiles mixed": lambda: {
        "profiles": [profile.summary() for _, profile, _ in read_folder(Path("mixed"))]
    },
}
REFUSED = {
    f"profile refit {USER} --score paper": (
        lambda: Profile.load(FILE).refit(MODEL, score="paper"),
        "--reward neural",
        "reward",
    ),
}
