"""The seven tasks' answers, from points of shape `(n, arity, 2)`.

An answer that does not exist, such as the bearing of a point from itself, is NaN or "".
"""

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Mask

DIRECTIONS = ("E", "NE", "N", "NW", "W", "SW", "S", "SE")

# Angles below this are rounding, which must not bend a straight line of points.
_FLAT = 1e-9


def distance(points: Floats) -> Floats:
    """Return the distance between two points."""
    return _length(points[:, 1] - points[:, 0])


def triarea(points: Floats) -> Floats:
    """Return a triangle's area."""
    return np.abs(_cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])) / 2


def angle(points: Floats) -> Floats:
    """Return the angle at the middle point, from 0 to 180 degrees."""
    first, last = points[:, 0] - points[:, 1], points[:, 2] - points[:, 1]
    radians = np.arctan2(np.abs(_cross(first, last)), np.einsum("ij,ij->i", first, last))
    return np.where(_length(first) * _length(last) > 0, np.degrees(radians), np.nan)


def compass(points: Floats) -> NDArray[np.str_]:
    """Return the direction from the first point to the second."""
    step = points[:, 1] - points[:, 0]
    sector = np.rint(np.arctan2(step[:, 1], step[:, 0]) / (np.pi / 4)).astype(int) % 8
    return np.where(_length(step) > 0, np.array(DIRECTIONS)[sector], "")


def inside(points: Floats) -> Mask:
    """Return whether the first point is strictly within the convex hull of the rest."""
    steps = points[:, 1:] - points[:, :1]
    bearings = np.arctan2(steps[..., 1], steps[..., 0])
    # A corner that lies on the point has no bearing. A copy of another's changes no gap.
    if (on_point := (steps[..., 0] == 0) & (steps[..., 1] == 0)).any():
        other = np.where(on_point, -np.pi, bearings).max(axis=1, keepdims=True)
        bearings = np.where(on_point, other, bearings)
    bearings.sort(axis=1)
    gaps = np.diff(bearings, axis=1, append=bearings[:, :1] + 2 * np.pi)
    return np.asarray(gaps.max(axis=1) < np.pi - _FLAT)


def perimeter(points: Floats) -> Floats:
    """Return the length of the closed polygon through the points, in their order."""
    return np.asarray(_length(np.roll(points, 1, axis=1) - points).sum(axis=1))


def crossing(points: Floats) -> Mask:
    """Return whether segments 1-2 and 3-4 cross. To touch or overlap is not to cross."""
    a, b, c, d = points.transpose(1, 0, 2)
    return np.asarray((_side(a, b, c) * _side(a, b, d) < 0) & (_side(c, d, a) * _side(c, d, b) < 0))


def _side(start: Floats, end: Floats, point: Floats) -> Floats:
    along, toward = end - start, point - start
    cross = _cross(along, toward)
    return np.asarray(np.sign(cross) * (np.abs(cross) > _FLAT * _length(along) * _length(toward)))


def _cross(first: Floats, second: Floats) -> Floats:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _length(steps: Floats) -> Floats:
    return np.sqrt(steps[..., 0] ** 2 + steps[..., 1] ** 2)
