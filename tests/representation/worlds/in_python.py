from postprint.representation import worlds

TRAIN = "train --world demo/points.csv --tasks compass --steps 2"


def spiral():
    return worlds.World.from_table("demo/points.csv")


def train(**options):
    model = worlds.train(spiral(), "compass", steps=2, **options)
    return {"tasks": model.evaluate(), "history": model.history}


SAME = {
    f"{TRAIN} --format text --out spelled": lambda: train(format="text"),
    "probe demo/model --plot demo/map.png": lambda: {"layers": worlds.probe("demo/model").layers},
}
REFUSED = {
    "converge --world demo/points.csv --task-counts 4 --out none": (
        lambda: worlds.convergence(spiral(), [4]),
        "--task-counts",
        "task_counts",
    )
}
