"""A linear model's objective: a weighted mean loss, plus L1 and L2 penalties.

The solvers work on `theta`, which has a row for each output: the coefficients, and then the score
of the mean row. Centering so changes no minimum, and parts the intercept from the other columns.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse, special

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError
from .kernels import LOGISTIC, MULTINOMIAL, SQUARED
from .reductions import Matrix, moments

# Bounds on each loss's second derivative in a row's scores.
CURVATURES = {SQUARED: 1.0, LOGISTIC: 0.25, MULTINOMIAL: 0.5}
_ABSENT = 1e-15  # stands for the share of a class that has no weight
_SAMPLED = 31  # rows, for a median


@dataclass(frozen=True)
class Columns:
    """What one pass over the weighted rows tells of each column.

    Attributes:
        center: Its mean, or 0 if there is no intercept to make up for taking that off. See also
            `about_the_bulk`.
        variance: Its mean square about the center.
        presence: The share of rows in which it is not zero.
        live: Whether it varies. If not, its coefficient stays 0.
        repeats: Whether a sparse row holds some column twice, which spoils all of these.
    """

    center: Floats
    variance: Floats
    presence: Floats
    live: Mask
    repeats: bool

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, x: Matrix, weights: Floats, fit_intercept: bool) -> Self:
        """Measure the columns, and refuse values that no fit could use."""
        origin = np.zeros(x.shape[1])
        if fit_intercept and not sparse.issparse(x):
            origin[:] = x[weights.argmax()]  # so that a large mean costs the variance no digits
        presence, first, second, repeats = moments(x, weights, origin)
        second = np.ascontiguousarray(second)
        if not np.isfinite(second.sum()):
            _refuse_column(x, int(np.nan_to_num(second, nan=np.inf).argmax()))
        if second.min() < 1e-280 and (faint := (second < 1e-280) & (first != 0)).any():
            raise InputError(
                f"X: the values of column {faint.argmax()} (from 0) are too small to square. "
                "Scale it."
            )
        if not fit_intercept:
            return cls(origin, second, presence.copy(), second > 0, repeats)
        variance = second - first * first
        live = variance > 1e-13 * second
        return cls(origin + first, variance * live, presence.copy(), live, repeats)

    def about_the_bulk(self, x: Matrix, weights: Floats) -> Self:
        """Center on the median those columns whose mean a few wild values have carried off.

        A classifier can be certain of the wild rows, and then only the others count. Seen from
        the mean they would be a constant, and so collinear with the intercept.
        """
        if not (filled := np.flatnonzero(self.presence > 0.25)).size:
            return self
        rows = np.flatnonzero(weights)
        sample = x[rows[np.linspace(0, len(rows) - 1, _SAMPLED).astype(np.intp)]][:, filled]
        sample = (sample.toarray() if sparse.issparse(x) else np.asarray(sample)).astype(np.float64)
        median = np.sort(sample, axis=0)[_SAMPLED // 2]
        distances, center = np.abs(sample - median), self.center.copy()
        is_near = distances < 1e-2 * np.abs(median - self.center[filled])
        is_wild = (is_near.mean(axis=0) > 0.5) & (is_near & (distances > 0)).any(axis=0)
        center[filled] = np.where(is_wild & self.live[filled], median, center[filled])
        return replace(self, center=center, variance=self.variance + (center - self.center) ** 2)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Minimize `mean(weights * loss) + l1 * |coef|_1 + l2 / 2 * |coef|^2`. Make one with `of`.

    Attributes:
        x: The user's rows, less `shift`. A sparse row holds no column twice.
        targets: The user's amounts less `level`, or classes counted from 0.
        weights: They average 1.
        classes: The number of classes; 0 for the squared loss.
        fit_intercept: Whether there is an intercept, which is not penalized.
        columns: The sizes of the columns of `x`.
        shift: What was taken off the sparse columns that every row fills.
        level: What was taken off the amounts.
        l1: The L1 penalty.
        l2: The L2 penalty.
    """

    x: Matrix
    targets: Floats
    weights: Floats
    classes: int
    fit_intercept: bool
    columns: Columns
    shift: Floats | float
    level: float
    l1: float = 0.0
    l2: float = 0.0
    _copies: list[Matrix] = field(default_factory=list, repr=False)  # shared by its variants

    @classmethod
    def of(
        cls, x: Matrix, targets: Floats, weights: Floats, *, classes: int, fit_intercept: bool
    ) -> Self:
        """Return the problem, as yet with no penalty. The arguments are left as they are."""
        weights = weights / weights.mean()
        columns, level = Columns.of(x, weights, fit_intercept), 0.0
        if columns.repeats:
            x = x.copy()
            x.sum_duplicates()
            columns = Columns.of(x, weights, fit_intercept)
        shift: Floats | float = 0.0
        if sparse.issparse(x) and fit_intercept:
            # A year or a price among one-hot columns can be centered with no loss of sparsity.
            far = (columns.presence > 1 - 1e-10) & (columns.center**2 > columns.variance)
            if far.any():
                shift = far * columns.center
                x = sparse.csr_array((x.data - shift[x.indices], x.indices, x.indptr), x.shape)
                columns = Columns.of(x, weights, fit_intercept)
        if fit_intercept and classes:
            columns = columns.about_the_bulk(x, weights)
        elif fit_intercept:
            level = float(targets[weights.argmax()])
            targets = targets - level
        return cls(
            x=x,
            targets=targets,
            weights=weights,
            classes=classes,
            fit_intercept=fit_intercept,
            columns=columns,
            shift=shift,
            level=level,
        )

    @property
    def loss(self) -> int:
        """The kernels' code for the loss."""
        return {0: SQUARED, 2: LOGISTIC}.get(self.classes, MULTINOMIAL)

    @property
    def outputs(self) -> int:
        """The number of scores for each row."""
        return self.classes if self.loss == MULTINOMIAL else 1

    @property
    def entries(self) -> int:
        """The number of stored values."""
        return int(self.x.size)

    def by_columns(self) -> Matrix:
        """Return sparse rows as a CSC, which is made once."""
        if not self._copies:
            self._copies[:] = [self.x.tocsc()]
        return self._copies[0]

    def penalized(self, strength: float, l1_ratio: float) -> Self:
        """Return the problem with this penalty, of which L1 has the given share."""
        return replace(self, l1=float(strength * l1_ratio), l2=float(strength * (1 - l1_ratio)))

    def reweighted(self, weights: Floats) -> Self:
        """Return the problem on the same rows, with other weights. 0 leaves a row out."""
        weights = weights / weights.mean()
        columns = Columns.of(self.x, weights, self.fit_intercept)
        if self.fit_intercept and self.classes:
            columns = columns.about_the_bulk(self.x, weights)
        return replace(self, weights=weights, columns=columns)

    def typical_squares(self, about_zero: bool = False) -> Floats:
        """Return each column's mean square over the rows that have it: the square of its unit."""
        columns = self.columns
        squares = columns.variance + columns.center**2 if about_zero else columns.variance
        return np.asarray(squares / np.maximum(columns.presence, 1e-300))

    def stiffness(self) -> float:
        """Return a mean row's smoothness over `rows * l2`: about the passes that L2 alone needs."""
        length = float(self.columns.variance.sum() + self.columns.center @ self.columns.center)
        return CURVATURES[self.loss] * length / (len(self.targets) * self.l2) if self.l2 else np.inf

    @np.errstate(over="ignore", invalid="ignore")
    def null_model(self) -> tuple[Floats, float]:
        """Return the best `theta` that has no coefficients, and its objective."""
        theta, n = np.zeros((self.outputs, self.x.shape[1] + 1)), len(self.weights)
        if not self.classes:
            theta[0, -1] = self.fit_intercept * (self.weights @ self.targets) / n
            value = float(self.weights @ (self.targets - theta[0, -1]) ** 2) / (2 * n)
            if not np.isfinite(value) or (
                value < 1e-280 and np.ptp(self.targets[self.weights > 0])
            ):
                size = "small" if np.isfinite(value) else "large"
                raise InputError(f"y: its values are too {size} to square. Scale the target.")
            return theta, value
        if not self.fit_intercept:
            return theta, float(np.log(self.classes))
        shares = np.bincount(self.targets.astype(np.intp), self.weights, self.classes) / n
        logs = np.log(np.maximum(shares, _ABSENT))
        theta[:, -1] = logs[1] - logs[0] if self.classes == 2 else logs
        return theta, float(special.entr(shares).sum())

    def common_part(self, coef: Floats) -> Floats:
        """Return what to take off every class's coefficients to make the penalty least.

        That changes no probability. The median formula is Li and Osher's (2009).
        """
        reach = self.l1 / self.l2 if self.l2 else 1e300
        spread = reach * (1 - 2 * np.arange(len(coef) + 1) / len(coef))[:, None]
        knots = np.vstack(
            [coef, spread + (coef.mean(axis=0) if self.l2 else np.zeros(coef.shape[1]))]
        )
        return np.asarray(np.sort(knots, axis=0)[len(coef)])

    def pack(self, coef: Floats, intercept: Floats) -> Floats:
        """Return the `theta` of a model of the user's rows."""
        middle = intercept - self.level + coef @ (self.columns.center + self.shift)
        return np.column_stack([coef * self.columns.live, middle * self.fit_intercept])

    def unpack(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and intercepts, for the user's rows."""
        coef = theta[:, :-1].copy()
        # Adding one vector to every class changes no probability. Choose as scikit-learn does.
        if self.outputs > 1 and not self.l1:
            coef -= coef.mean(axis=0)
        intercept = theta[:, -1] - coef @ (self.columns.center + self.shift) + self.level
        return coef, intercept - intercept.mean() if self.outputs > 1 else intercept


def _refuse_column(x: Matrix, column: int) -> None:
    values = x[:, [column]]
    values = (values.toarray() if sparse.issparse(values) else values).ravel()
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        found = "NaN" if np.isnan(values[bad[0]]) else "infinity"
        raise InputError(
            f"X[{bad[0]}, {column}]: the input contains {found}. Fill in the missing values, or "
            "drop those rows."
        )
    raise InputError(
        f"X: the values of column {column} (from 0) are too large to square. Scale it."
    )
