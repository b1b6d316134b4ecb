"""Named points on a flat plane: real cities, or the user's own."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from postprint.core.arrays import Floats
from postprint.core.checks import check_count, check_seed
from postprint.core.errors import InputError, listing, suggest_name
from postprint.core.serialization import hash_of, to_json
from postprint.core.tables import TableLike, as_table
from ..files import populous_cities, read_coordinates, read_ids
from ..options import ALL_CITIES

FEWEST_ENTITIES = 30
MOST_ENTITIES = 100_000
SIDE = 3600.0
ATLANTIS = (-350.0, 350.0)
ATLANTIS_DEVIATION = 30.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class World:
    """Entities with positions. Make one with `cities` or `from_table`.

    Attributes:
        ids: What each entity is called in `ask`.
        names: What a pretrained model reads: the table's `name`, or else the id.
        tokens: What our models read, such as `c_4567`. They are random, and tell no position.
        positions: On the plane, shape `(n, 2)`. Answers and errors are in its units.
        center: Where the plane's origin lies, in the coordinates given.
        scale: Units of the plane for each unit given.
        geographic: Whether longitudes and latitudes were given.
    """

    ids: tuple[str, ...]
    names: tuple[str, ...]
    tokens: tuple[str, ...]
    positions: Floats
    center: tuple[float, float] = (0.0, 0.0)
    scale: float = 10.0
    geographic: bool = True

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<World of {len(self):,} entities: {listing(self.names, limit=3)}>"

    @classmethod
    def cities(cls, n: int = 200, seed: int = 0) -> Self:
        """Return `n` of the 5,075 most populous cities of GeoNames, drawn at random.

        A city lies at ten times its longitude and latitude, and its id is its token.
        """
        check_seed(seed)
        check_count("the number of cities", n, least=FEWEST_ENTITIES, most=ALL_CITIES)
        names, degrees = populous_cities()
        rng = np.random.default_rng(seed)
        rows = rng.permutation(ALL_CITIES)[:n]
        tokens = _draw_tokens(n, rng)
        chosen = tuple(names[row] for row in rows)
        return cls(ids=tokens, names=chosen, tokens=tokens, positions=10 * degrees[rows])

    @classmethod
    def from_table(cls, table: TableLike, id: str = "id", x: str = "x", y: str = "y") -> Self:
        """Return your points, centered and scaled by one factor to a longest side of 3,600.

        Args:
            table: A file, a DataFrame or a dict of columns, with at least 30 rows.
            id: The column of distinct ids. Without it, `name` serves.
            x: The column of the first coordinate. Without it, `lon` serves.
            y: That of the second. Without it, `lat` serves.
        """
        table = as_table(table, "entities")
        if not FEWEST_ENTITIES <= len(table) <= MOST_ENTITIES:
            raise InputError(
                f"{table.path}: has {len(table):,} entities. "
                f"A world needs from {FEWEST_ENTITIES} to {MOST_ENTITIES:,}."
            )
        ids, names = read_ids(table, id)
        given, geographic = read_coordinates(table, x, y)
        low, high = given.min(axis=0), given.max(axis=0)
        with np.errstate(all="ignore"):
            scale = float(SIDE / (high - low).max())
        if not 0 < scale < np.inf:
            raise InputError(
                f"{table.path}: the coordinates run from {low.min():g} to {high.max():g}, which "
                "cannot be scaled. Give entities that lie apart."
            )
        center = low / 2 + high / 2
        return cls(
            ids=ids,
            names=names,
            tokens=_draw_tokens(len(ids), np.random.default_rng(0)),
            positions=(given - center) * scale,
            center=(float(center[0]), float(center[1])),
            scale=scale,
            geographic=geographic,
        )

    def with_atlantis(self, n: int = 20, scattered: bool = False, seed: int = 0) -> Self:
        """Return this world and `n` invented entities, for `adapt`.

        Args:
            n: How many.
            scattered: Spread them evenly over the world's rectangle. Otherwise they cluster in
                the Atlantic, at (-350, 350) on the plane, or as near as that rectangle reaches.
            seed: Seed of their positions.
        """
        check_count("the number of new entities", n)
        check_seed(seed)
        self._check_room(n)
        rng = np.random.default_rng([seed, len(self)])
        low, high = self.positions.min(axis=0), self.positions.max(axis=0)
        if scattered:
            positions = rng.uniform(low, high, size=(n, 2))
        else:
            positions = rng.normal(np.clip(ATLANTIS, low, high), ATLANTIS_DEVIATION, size=(n, 2))
        tokens = _draw_tokens(n, rng, {*self.tokens, *self.ids})
        names = tuple(f"Atlantis {number + 1}" for number in range(n))
        return self._extended(tokens, names, tokens, positions)

    def with_entities(self, table: TableLike, id: str = "id", x: str = "x", y: str = "y") -> Self:
        """Return this world and a table's entities, in the coordinates that it was given in.

        The arguments are those of `from_table`. Old entities stay where they are.
        """
        table = as_table(table, "entities")
        self._check_room(len(table))
        ids, names = read_ids(table, id, {*self.ids, *self.tokens})
        given, geographic = read_coordinates(table, x, y)
        if geographic != self.geographic:
            columns = "lon and lat" if self.geographic else "x and y"
            raise InputError(f"{table.path}: the world was given in {columns}. Use those columns.")
        rng = np.random.default_rng(len(self))
        tokens = _draw_tokens(len(ids), rng, {*self.tokens, *self.ids, *ids})
        return self._extended(ids, names, tokens, (given - self.center) * self.scale)

    def to_frame(self) -> pd.DataFrame:
        """Return each entity's `id`, `name` and `token`, and its `x` and `y` on the plane."""
        x, y = self.positions.T
        return pd.DataFrame(
            {"id": self.ids, "name": self.names, "token": self.tokens, "x": x, "y": y}
        )

    def _check_room(self, n: int) -> None:
        if len(self) + n > 2 * MOST_ENTITIES:
            raise InputError(f"a world can grow to {2 * MOST_ENTITIES:,} entities. Add fewer.")

    def _extended(
        self, ids: Sequence[str], names: Sequence[str], tokens: Sequence[str], positions: Floats
    ) -> Self:
        return dataclasses.replace(
            self,
            ids=(*self.ids, *ids),
            names=(*self.names, *names),
            tokens=(*self.tokens, *tokens),
            positions=np.concatenate([self.positions, positions]),
        )


def fingerprint(world: World, first: int | None = None) -> str:
    """Return what is equal for equal worlds, or for their first entities."""
    text = to_json([world.ids[:first], world.tokens[:first]], indent=None)
    return hash_of(text, world.positions[:first], length=16)


def check_world(world: object) -> None:
    """Refuse what is not a world."""
    if not isinstance(world, World):
        raise InputError(
            f"expected a World, found {type(world).__name__}. "
            "Make one with World.cities or World.from_table."
        )


def find_entity(world: World, entity: object) -> int:
    """Return the row of an entity, given by its id, its token, or a name that only it has."""
    text = str(entity)
    for known in (world.ids, world.tokens, world.names):
        rows = [row for row, each in enumerate(known) if each == text]
        if len(rows) > 1:
            ids = listing(world.ids[row] for row in rows)
            raise InputError(f'"{text}" is the name of several entities. Use an id: {ids}.')
        if rows:
            return rows[0]
    remedy = suggest_name(text, dict.fromkeys(world.names + world.ids))
    raise InputError(f'unknown entity "{text}". {remedy}')


def _draw_tokens(n: int, rng: np.random.Generator, taken: Collection[str] = ()) -> tuple[str, ...]:
    # Of one length and with no leading zero: models cluster ids by either.
    first = 1000
    while 9 * first < n + sum(each.startswith("c_") for each in taken):
        first *= 10
    tokens = (f"c_{number}" for number in first + rng.permutation(9 * first))
    return tuple(itertools.islice((token for token in tokens if token not in taken), n))
