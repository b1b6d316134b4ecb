"""What a policy can know about a branching candidate."""

# The order is that of the rows of the feature matrix, which both backends fill.
FEATURES = {
    "value": "the variable's value in the LP solution",
    "frac": "its fractional part f",
    "centrality": "4f(1-f): 1 halfway between two integers, 0 at either",
    "obj": "its cost in the objective, without the sign",
    "degree": "the number of LP rows that it is in",
    "pc_down": "the gain in the bound that pseudocosts predict for rounding down",
    "pc_up": "the same for rounding up",
    "pc_count": "the observations behind its pseudocosts, in the direction that has fewer",
    "inf_down": "the average number of inferences after branching down",
    "inf_up": "the same after branching up",
    "cut_down": "the share of its down branches that were cut off",
    "cut_up": "the same for its up branches",
    "conflict": "SCIP's conflict score",
    "active_rows": "the number of its rows that are active (non-basic)",
    "dual_weight": "the sum of abs(coefficient * dual value) over its active rows",
    "active_inv": "the sum of 1 / (row length) over its active rows",
    "cand_share": "the sum of 1 / (candidates in the row) over its active rows",
}
(
    VALUE, FRAC, CENTRALITY, OBJ, DEGREE, PC_DOWN, PC_UP, PC_COUNT, INF_DOWN, INF_UP,
    CUT_DOWN, CUT_UP, CONFLICT, ACTIVE_ROWS, DUAL_WEIGHT, ACTIVE_INV, CAND_SHARE,
) = range(len(FEATURES))  # fmt: skip

# PySCIPOpt has no call for these.
NATIVE_ONLY = ("pc_count", "inf_down", "inf_up", "cut_down", "cut_up", "conflict")


def available_features(backend: str) -> list[str]:
    """Return the features that a backend, `native` or `python`, can read."""
    return [name for name in FEATURES if backend == "native" or name not in NATIVE_ONLY]
