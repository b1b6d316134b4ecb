"""A program as LP or MPS text, in the part of each format that all common solvers read alike.

HiGHS can write both, but CBC takes its `gen` for a variable and GLPK refuses its bare constant.
Here the constant rides on a variable that is fixed at 1, and each row has one limit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from postprint.core.arrays import Floats
from ..algorithm.minimize.milp import Program

CONSTANT = "one"
_TERMS_A_LINE = 4


@dataclass(frozen=True, eq=False)
class PortableProgram:
    """Minimize `cost @ v` for bounded variables, and rows `matrix @ v (E, G or L) limit`."""

    program: Program
    names: Sequence[str]
    matrix: sparse.csr_array
    senses: str
    limits: Floats

    @classmethod
    def of(cls, program: Program, names: Sequence[str]) -> "PortableProgram":
        """Rewrite a program whose variables have these names."""
        if program.has_crossed_limits():  # which the formats cannot hold, so say it in two rows
            program = program.uncrossed()
        program = program.with_variables(np.array([program.constant]), 1.0, 1.0)
        # GLPK refuses a whole variable whose bounds are not whole.
        lower = np.where(program.whole, np.ceil(program.lower), program.lower)
        upper = np.where(program.whole, np.floor(program.upper), program.upper)
        equal = program.low == program.high
        kinds = {
            "E": (equal, program.low),
            "G": (~equal & np.isfinite(program.low), program.low),
            "L": (~equal & np.isfinite(program.high), program.high),
        }
        matrix = sparse.vstack([program.matrix[rows] for rows, _ in kinds.values()], format="csr")
        matrix.data[np.abs(matrix.data) < 1e-12] = 0  # rounding noise, which some readers refuse
        matrix.eliminate_zeros()
        return cls(
            replace(program, lower=lower, upper=upper, constant=0.0),
            [*names, CONSTANT],
            matrix,
            "".join(sense * int(rows.sum()) for sense, (rows, _) in kinds.items()),
            np.concatenate([limits[rows] for rows, limits in kinds.values()]),
        )

    def lp(self, *, negated: bool) -> str:
        """Return the LP format. With `negated`, it maximizes the negative of the cost."""
        program, names, matrix = self.program, self.names, self.matrix
        cost = -program.cost if negated else program.cost
        lines = ["maximize" if negated else "minimize", " obj:"]
        lines += [*self._terms(cost, np.arange(len(cost))), "subject to"]
        for row, (sense, limit) in enumerate(zip(self.senses, self.limits, strict=True)):
            span = slice(*matrix.indptr[row : row + 2])
            terms = list(self._terms(matrix.data[span], matrix.indices[span]))
            relation = {"E": "=", "G": ">=", "L": "<="}[sense]
            lines += [f" row_{row}:", *(terms or [f"  0 {CONSTANT}"]), f"  {relation} {limit:.17g}"]
        lines.append("bounds")
        for name, low, high in zip(names, program.lower, program.upper, strict=True):
            lines.append(f" {low:+.17g} <= {name} <= {high:+.17g}")
        if program.whole.any():
            lines += [
                "general",
                *(f" {names[index]}" for index in np.flatnonzero(program.whole).tolist()),
            ]
        return "\n".join([*lines, "end\n"])

    def mps(self, comment: str) -> str:
        """Return the free MPS format. It always minimizes, since CBC ignores `OBJSENSE`."""
        program, matrix = self.program, self.matrix.tocsc()
        lines = [f"* {comment}", "NAME flownet FREE", "ROWS", " N obj"]
        lines += [f" {sense} row_{row}" for row, sense in enumerate(self.senses)]
        lines.append("COLUMNS")
        for index, name in enumerate(self.names):
            span = slice(*matrix.indptr[index : index + 2])
            pairs = zip(matrix.indices[span], matrix.data[span], strict=True)
            entries = [f" {name} obj {program.cost[index]:.17g}"]
            entries += [f" {name} row_{row} {value:.17g}" for row, value in pairs]
            if program.whole[index]:
                entries = [" MARKER 'MARKER' 'INTORG'", *entries, " MARKER 'MARKER' 'INTEND'"]
            lines += entries
        lines += ["RHS", *(f" RHS row_{row} {b:.17g}" for row, b in enumerate(self.limits))]
        lines.append("BOUNDS")
        for name, low, high in zip(self.names, program.lower, program.upper, strict=True):
            lines.append(f" LO BOUND {name} {low:.17g}" if low > -np.inf else f" MI BOUND {name}")
            lines.append(f" UP BOUND {name} {high:.17g}" if high < np.inf else f" PL BOUND {name}")
        return "\n".join([*lines, "ENDATA\n"])

    def _terms(self, values: Floats, variables: np.ndarray) -> Iterator[str]:
        terms = [f"{a:+.17g} {self.names[j]}" for a, j in zip(values, variables, strict=True)]
        for start in range(0, len(terms), _TERMS_A_LINE):
            yield "  " + " ".join(terms[start : start + _TERMS_A_LINE])
