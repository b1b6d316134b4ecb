import runpy

import numpy as np

from postprint.compression import sharpq

START = "quantize demo/digits.py:trained --calibration few.npz"


def prepare():
    np.savez("few.npz", x=np.load("demo/calibration.npz")["x"][:20])


def trained():
    return runpy.run_path("demo/digits.py")["trained"]()


def quantize(**options):
    report = sharpq.quantize(trained(), np.load("few.npz")["x"], **options).report
    return {key: report[key] for key in ("kl", "agreement", "bytes_packed", "layers")}


def evaluate():
    test, model = np.load("demo/test.npz"), trained()
    return sharpq.evaluate(sharpq.load("demo/sharpq-3", model), (test["x"], test["y"]), model)


SAME = {
    f"{START} --steps 2 --out few": lambda: quantize(steps=2),
    "evaluate demo/sharpq-3 demo/test.npz --reference demo/digits.py:trained": evaluate,
}
REFUSED = {
    f"{START} --skip head --out none": (lambda: quantize(skip="head"), "--skip", "skip"),
    "evaluate demo/sharpq-3 demo/test.npz": (
        lambda: sharpq.load("demo/sharpq-3"),
        "--model",
        "model",
    ),
}
