"""stackelberg's commands as Python calls. `twins` in tests/test_verbs.py explains the names."""

from postprint.optimization.stackelberg import Game, Hypotheses, OnlineLeader, dimensions

PARK = "demo/park.csv --resources 2 --stumps demo/contexts.csv"


def park():
    game = Game.from_table("demo/park.csv", resources=2)
    return game, Hypotheses.stumps("demo/contexts.csv", game.types)


def plan():
    leader = OnlineLeader(*park())
    leader.observe_log("demo/log.csv")
    return leader.act("q2-wet")


SAME = {
    f"plan {PARK} --log demo/log.csv --context q2-wet": plan,
    f"dimensions {PARK} --max-states 3": lambda: dimensions(*park(), max_states=3),
}
REFUSED = {
    "solve demo/park.csv": (lambda: Game.from_table("demo/park.csv"), "--resources", "resources"),
    f"plan {PARK} --context q2-wet --rule ssoa --max-states 3": (
        lambda: OnlineLeader(*park(), "ssoa", max_states=3).act("q2-wet"),
        "--max-states",
        "max_states",
    ),
}
