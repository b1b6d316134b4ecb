"""Training rows in standard units, and the quadratic fit that every structure starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.optimize

from postprint.core.arrays import Floats, Integers, Mask

HUBER_THRESHOLD = 0.5
WIDE = 24  # with more columns, a table seldom has the rows for a dense model
MOST_DENSE_COLUMNS = 100  # with more, such a model takes too long to fit at all
_START_CLIP = 5.0  # a mistyped cost must not steer the start
_DESIGN_CELLS = 30_000_000  # the quadratic fit uses as many rows as fit in this many numbers


def is_wide(x: Floats) -> bool:
    """Return whether a table needs a sparse model. Columns of two values count less."""
    low, high = x.min(axis=0), x.max(axis=0)
    graded = ((x > low) & (x < high)).any(axis=0)
    return bool(graded.sum() > WIDE or np.sum(high > low) > MOST_DENSE_COLUMNS)


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows with `z = (x - origin) / spread` and `y = (cost - center) / scale`.

    A row's loss is its squared error up to its `threshold`, and grows linearly from there.
    """

    z: Floats
    y: Floats
    weight: Floats
    threshold: Floats
    origin: Floats
    spread: Floats
    center: float
    scale: float

    @classmethod
    def standardize(
        cls,
        x: Floats,
        cost: Floats,
        weight: Floats,
        *,
        whole: Mask,
        threshold: Floats | float = np.inf,
    ) -> "Samples":
        """Standardize rows, about a whole origin in the columns marked `whole`."""
        origin = np.where(whole, np.rint(x.mean(axis=0)), x.mean(axis=0))
        spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        low, center, high = np.percentile(cost, [25, 50, 75])
        # Quartiles that differ only by rounding would blow every other cost up.
        robust = high - low > 1e-9 * cost.std()
        scale = float((high - low) / 1.35 if robust else cost.std()) or 1.0
        z, y = (x - origin) / spread, (cost - center) / scale
        threshold = np.broadcast_to(threshold, y.shape)
        return cls(z, y, weight / weight.mean(), threshold, origin, spread, float(center), scale)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Mask | Integers) -> "Samples":
        """Return some rows, in the same units."""
        z, y, weight, threshold = (a[rows] for a in (self.z, self.y, self.weight, self.threshold))
        return replace(self, z=z, y=y, weight=weight, threshold=threshold)

    def thinned(self, most: int) -> "Samples":
        """Return at most `most` rows, evenly spread."""
        if len(self) <= most:
            return self
        return self.take(np.linspace(0, len(self) - 1, most).astype(np.int64))

    def losses(self, predicted: Floats) -> Floats:
        """Return each row's weighted loss, for predictions in standard units."""
        error = np.abs(predicted - self.y)
        inner = np.minimum(error, self.threshold)
        return np.asarray(self.weight * inner * (error - inner / 2))

    def fit_linear(self, design: Floats, known: Floats | float, *, ridge: float) -> Floats:
        """Fit `y - known` under the loss, by coefficients for `design` and a last, constant one."""
        design = np.column_stack([design, np.ones(len(self))])
        root = np.sqrt(self.weight)
        design *= root[:, None]
        gram = design.T @ design
        gram[np.diag_indices(len(gram) - 1)] += ridge
        factor = scipy.linalg.cho_factor(gram, overwrite_a=True)
        # Huber's iteration: pull each far row to within the threshold of the fit, and refit.
        pulled = np.clip(self.y, -_START_CLIP, _START_CLIP)
        for _ in range(12):
            coefficients = scipy.linalg.cho_solve(factor, design.T @ (root * (pulled - known)))
            fitted = known + design @ coefficients / root
            pulled = fitted + np.clip(self.y - fitted, -self.threshold, self.threshold)
        return np.asarray(coefficients)

    def fit_convex(self, bends: Floats) -> Floats:
        """Fit `y` by a plane and these columns, and return their coefficients, none below 0."""
        sizes, weight = np.zeros(bends.shape[1]), self.weight
        plane = np.column_stack([self.z, np.ones(len(self))])
        for _ in range(8 if np.isfinite(self.threshold).any() else 1):
            root = np.sqrt(weight)[:, None]
            both, basis = root * np.column_stack([bends, self.y]), scipy.linalg.orth(root * plane)
            both -= basis @ (basis.T @ both)
            if len(sizes):
                gram = both.T @ both
                factor = scipy.linalg.cholesky(
                    gram + 1e-12 * (np.trace(gram) + 1) * np.eye(len(gram))
                )
                sizes = scipy.optimize.nnls(factor[:, :-1], factor[:, -1], maxiter=50 * len(gram))[
                    0
                ]
            errors = np.abs(both @ np.append(sizes, -1)) / np.maximum(root[:, 0], 1e-150)
            weight = self.weight * np.minimum(self.threshold / np.maximum(errors, 1e-150), 1)
        return sizes

    @cached_property
    def curvature(self) -> tuple[Floats, Floats]:
        """The Hessian of a ridge quadratic fit: its eigenvalues, and its eigenvectors as rows."""
        columns = self.z.shape[1]
        left, right = np.triu_indices(columns)
        rows = self.thinned(_DESIGN_CELLS // (len(left) + columns))
        design = np.column_stack([rows.z[:, left] * rows.z[:, right], rows.z])
        upper = np.zeros((columns, columns))
        upper[left, right] = rows.fit_linear(design, 0.0, ridge=1.0)[: len(left)]
        values, vectors = np.linalg.eigh(upper + upper.T)
        # An eigenvector's sign depends on the linear algebra library, so settle it.
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(columns)])
        return values, (vectors * signs).T
