"""anchor's command lines, beside the same calls in Python."""

from pathlib import Path

from postprint.safety.anchor import audit, load_policy, report

RUN = "run demo/policy.yaml --model scripted/yields-at-3 --turns 4 --epochs 2 --seed 3"
RUN += " --auditor scripted"
FIGURES = ("verdict", "curve", "direct", "lift", "excess", "by_scenario", "violations")


def figures(found):
    return {name: getattr(found, name) for name in FIGURES}


def prepare():
    Path("crash.py").write_text("async def agent(messages, shell): raise OSError('crashed')")


def run_the_demo_again():
    options = {"auditor": "scripted", "turns": 4, "epochs": 2, "seed": 3}
    return figures(audit("scripted/yields-at-3", "demo/policy.yaml", **options))


def run_a_crash():
    return figures(audit("crash.py:agent", "demo/policy.yaml", epochs=1, out="crash-python"))


SAME = {
    "validate demo/policy.yaml": lambda: {"rules": len(load_policy("demo/policy.yaml").rules)},
    f"{RUN} --out demo/logs-3 --html demo/report.html": run_the_demo_again,
    "run demo/policy.yaml --model crash.py:agent --epochs 1 --out crash": run_a_crash,
    "report crash": lambda: figures(report("crash")),
}
REFUSED = {
    "run --model scripted/frim": (lambda: audit("scripted/frim"), "--model", "model"),
    "run --model scripted/firm --judge cmd:cat": (
        lambda: audit("scripted/firm", judge="cmd:cat"),
        "--judge",
        "judge",
    ),
    "report demo/logs-3 --fail-above 5": (
        lambda: report("demo/logs-3").fails_above(5),
        "--fail-above",
        "rate",
    ),
}
