"""difa's commands, each beside the same call in Python. See tests/test_verbs.py."""

from postprint.diffusion import difa
from postprint.diffusion.difa.files.pipelines import load_pipeline

REAL = "demo/digits.npz"
SCORING = f"--reference {REAL} --encoder pixels"


def compare():
    found = difa.compare(load_pipeline("digits", "heun"), REAL, steps=2, n=16, encoder="pixels")
    return {key: value for key, value in vars(found).items() if key not in ("pictures", "seconds")}


SAME = {
    f"compare digits --scheduler heun --steps 2 -n 16 {SCORING} --out compared": compare,
    f"score demo/samples-3 {SCORING}": lambda: difa.score("demo/samples-3", REAL, "pixels"),
}
REFUSED = {
    f"score demo/samples-3 {SCORING} --image-size 5000": (
        lambda: difa.score("demo/samples-3", REAL, "pixels", image_size=5000),
        "--image-size",
        "image_size",
    ),
}
