"""branching's command lines, beside the same calls in Python."""

from postprint.optimization.branching import compare, discover, solve, tune

POLICY, FILE = "demo/auction.branch", "demo/auctions/auction-001.lp"
SOLVE = f"solve general {FILE} --out demo/auction-001.sol --settings lean --seed 3"


def solve_again():
    found = solve("general", FILE, settings="lean", seed=3)
    return {"objective": found.objective, "nodes": found.nodes, "branchings": found.branchings}


def compare_on_one_file():
    found = compare({"policy": POLICY}, "few/auction-001.lp", settings="lean")
    return {"verdict": found.verdict, "node_ratio": found.node_ratio}


SAME = {
    SOLVE: solve_again,
    f"tune {POLICY} few --calls 2 --settings lean --out tuned.branch": lambda: {
        "program": tune(POLICY, "few", calls=2, settings="lean").text
    },
    f"compare {POLICY} few/auction-001.lp --settings lean": compare_on_one_file,
}
REFUSED = {
    f"solve start {FILE} --settings quick": (
        lambda: solve("start", FILE, settings="quick"),
        "--settings",
        "settings",
    ),
    "discover few --out never.branch --time-limit 0": (
        lambda: discover("few", time_limit=0),
        "--time-limit",
        "time_limit",
    ),
}
