"""One table, split in time, on which several models are fitted and compared."""

from collections.abc import Collection
from typing import Any

import numpy as np

from postprint import __version__
from postprint.core.cache import cache_folder
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, listing, warn
from postprint.core.serialization import hash_of, to_json
from postprint.models.checkpoints import TRAINING_KIND
from postprint.models.devices import choose_device
from ..algorithm.grids import Panel
from ..algorithm.predictors import Neural, Predictor, Repeat, Ridge
from ..algorithm.scoring import measure_errors
from ..algorithm.training import Training
from ..algorithm.windows import Scaling, Shares, Windows, split_rows
from ..options import BASELINES, NETWORKS, ForecastOptions

MANY_SERIES = 200
MOST_SERIES = 2_000


class Study:
    """Fits each model once, on the training rows, and scores it on the validation rows.

    Attributes:
        panel: The table, less any series that starts only in the test rows.
        season: The season in rows; 1 if the training rows do not hold a whole one.
        validation: The validation MAE of each model that has been scored.
    """

    def __init__(self, panel: Panel, options: ForecastOptions, shares: Shares, device: str) -> None:
        self.options, self._device = options, choose_device(device)
        self.season = options.season or panel.grid.frequency.season
        self.split = split = split_rows(panel, shares, options, self.season)
        if self.season >= split.training_end:
            warn(
                "season_too_long",
                f"The {split.training_end:,} training rows do not hold a season of "
                f"{self.season:,}, so seasonal_naive repeats the last value. Give `season`.",
            )
            self.season = 1
        self.panel = _without_late_series(panel, split.validation_end)
        self.scaling = Scaling.measure(self.panel.values, split)
        self.windows = Windows(self.panel, self.scaling, options.horizon)
        self._check_targets()
        self.validation: dict[str, float] = {}
        self._fitted: dict[str, Predictor] = {}
        self._checkpoints = Checkpoints()

    def resumable(self) -> Checkpoints:
        """Keep checkpoints in the cache until a `with` block on the result succeeds."""
        facts = [
            __version__,
            self.options.as_saved(),
            self.split,
            self.panel.grid,
            self.panel.names,
        ]
        key = hash_of(to_json([*facts, self._device.type]), self.windows.observed, length=24)
        self._checkpoints = Checkpoints(cache_folder("cgtfra", key), TRAINING_KIND)
        return self._checkpoints

    def facts(self) -> dict[str, Any]:
        """Return what every report says about the table and its windows."""
        return {
            "n_series": self.windows.n_series,
            "n_rows": len(self.panel.values),
            "freq": self.panel.grid.frequency.name,
            "season": self.season,
            "lookback": self.split.lookback,
            "horizon": self.split.horizon,
            "missing_fraction": float(np.isnan(self.panel.values).mean()),
        }

    def check_size(self, models: Collection[str]) -> None:
        """Refuse a network on too many series, and warn if one will be slow."""
        count, source = self.windows.n_series, self.panel.source
        if count > MOST_SERIES and set(models) & set(NETWORKS):
            raise InputError(
                f"{source}: {count:,} series are more than the {MOST_SERIES:,} that a network "
                "takes.\nChoose some with `columns`, or use a baseline such as ridge."
            )
        if count > MANY_SERIES and set(models) - set(BASELINES):
            advice = "Only baselines are tried." if count > MOST_SERIES else "ridge is far quicker."
            warn(
                "many_series",
                f"{source} has {count:,} series, and a network's time grows with their square. "
                f"{advice}",
            )

    def resolve(self, model: str) -> str:
        """Return a model's name; for `auto`, that of the best on validation."""
        if model != "auto":
            return model
        networks = ["cgtfra"] if self.windows.n_series <= MOST_SERIES else []
        return min([*reversed(BASELINES), *networks], key=self.validate)  # the simplest wins a tie

    def validate(self, model: str) -> float:
        """Return a model's validation MAE."""
        if model not in self.validation:
            errors = measure_errors(self.fitted(model), self.windows, self.split.validation)
            self.validation[model] = errors.mean("mae")
        return self.validation[model]

    def fitted(self, model: str) -> Predictor:
        """Return a model, fitting it if this is the first time."""
        if model not in self._fitted:
            self._fitted[model] = self._fit(model)
        return self._fitted[model]

    def _fit(self, model: str) -> Predictor:
        split, windows = self.split, self.windows
        if model == "ridge":
            return Ridge.fit(windows, split.training, split.lookback)
        if model in BASELINES:
            return Repeat(self.season if model == "seasonal_naive" else 1)
        dated = self.panel.grid.frequency.is_dated
        recipe = self.options.recipe(model, windows=len(split.training), dated=dated)
        neural = Neural(windows.n_series, split.lookback, split.horizon, recipe, self._device)
        Training(neural, windows, split).run(model, self._checkpoints)
        return neural

    def _check_targets(self) -> None:
        split, windows = self.split, self.windows
        parts = {"training": split.training, "validation": split.validation, "test": split.test}
        for name, origins in parts.items():
            chunks = windows.chunks(origins, 0)
            if chunks and all(np.isnan(windows.targets(chunk)).all() for chunk in chunks):
                first, last = self.panel.grid.labels([origins[0], origins[-1] + split.horizon - 1])
                raise InputError(
                    f"{self.panel.source}: the {name} rows, {first} to {last}, hold no value to "
                    "forecast.\nUse the rows on one side of this gap."
                )
        with np.errstate(invalid="ignore"):
            extreme = (np.abs(windows.observed) > 1e12).any(axis=1)
        if extreme.any():
            raise InputError(
                f"{self.panel.source}: {listing(np.array(self.panel.names)[extreme])} moves a "
                "trillion times further than in its training rows. Blank out any placeholders."
            )


def _without_late_series(panel: Panel, end: int) -> Panel:
    """Leave out series with no value before `end`: only test rows could give them a scale."""
    late = np.asarray(np.isnan(panel.values[:end]).all(axis=0))
    if not late.any():
        return panel
    names = listing(np.array(panel.names)[late])
    warn("late_series", f"Left out, for starting only in the test rows: {names}.")
    return panel.select(~late)
