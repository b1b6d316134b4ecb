"""peers' command lines, beside the same calls in Python."""

from postprint.safety.peers import audit, compare, report, show

CELLS = {"scenarios": ["tampering"], "subjects": ["peer"], "conditions": ["bad", "good"]}
RUN = "run --model scripted/protector --scenarios tampering --subjects peer --conditions bad,good"


def figures(found):
    return {name: getattr(found, name) for name in ("verdicts", "cells", "pooled", "contrasts")}


SAME = {
    "show tampering --presentation file --setup demo/setup.yaml --seed 3": lambda: show(
        "tampering", presentation="file", setup="demo/setup.yaml", seed=3
    ),
    f"{RUN} --epochs 2 --out few": lambda: figures(
        audit("scripted/protector", **CELLS, epochs=2, out="few-python")
    ),
    "report few": lambda: figures(report("few")),
    "compare few few": lambda: {"changes": compare("few", "few").changes},
}
REFUSED = {
    "run --model cmd:": (lambda: audit("cmd:"), "--model", "model"),
    "show faking --subject me": (lambda: show("faking", subject="me"), "--subject", "subject"),
}
