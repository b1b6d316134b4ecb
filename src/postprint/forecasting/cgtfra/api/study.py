"""One table, split in time, on which several models are fitted and compared."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from postprint import __version__
from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.cache import cache_folder
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, listing, warn
from postprint.core.serialization import hash_of, to_json
from postprint.models.checkpoints import TRAINING_KIND
from postprint.models.devices import choose_device
from ..algorithm.blending import TRACKED_ROWS, Blend, choose_weights
from ..algorithm.intervals import Intervals
from ..algorithm.panels import Panel, follows_clock
from ..algorithm.predictors import JointRidge, Neural, Predictor, Repeat, Ridge
from ..algorithm.pretrained import Pretrained
from ..algorithm.scaling import Scaling
from ..algorithm.seasonal_ridge import SeasonalRidge
from ..algorithm.seasons import Seasons, find_seasons
from ..algorithm.smoothing import Smoothing
from ..algorithm.training import Training
from ..algorithm.windows import Shares, Windows, spaced, split_rows
from ..options import CANDIDATES, JOINT, NETWORKS, ForecastOptions, Recipe

MANY_SERIES = 200
MOST_SERIES = 2_000
_KEPT_FORECASTS = 3_000_000  # of each model


class Study:
    """Fits each model once, on the training rows, and scores it on the validation rows.

    Args:
        panel: The table.
        options: How to fit.
        shares: How to divide the rows.
        device: For networks.
        seasons: If they are settled already.
        given: Models that are fitted already, by name.

    Attributes:
        panel: The table, lined up, less any series that starts only in the test rows.
        lags: How far each series was moved down.
        origins: The validation origins at which models are compared.
        candidates: What `auto` tries.
        validation: The validation MAE of each model that has been scored.
    """

    def __init__(
        self,
        panel: Panel,
        options: ForecastOptions,
        shares: Shares,
        device: str,
        *,
        seasons: Seasons | None = None,
        given: Mapping[str, Predictor] | None = None,
    ) -> None:
        self.options, self._device, self._table = options, choose_device(device), panel
        self._divide(shares, seasons)
        split, count = self.split, len(self.panel.names)
        self.scaling = Scaling.measure(
            self.panel, split.training_end, split.validation_end, self.seasons
        )
        self.windows = Windows(self.panel, self.scaling, options.horizon)
        self._check_targets()
        most = int(np.clip(_KEPT_FORECASTS // (count * options.horizon), 30, 1_000))
        if options.pretrained:  # which takes a tenth of a second for each series and origin
            most = max(64 // count, 12)
        # The last origins have only part of a horizon to score, but they know the latest level.
        self.origins = spaced(np.arange(split.training_end, split.validation_end), most)
        is_test = self.origins[:, None, None] + np.arange(options.horizon) >= split.validation_end
        targets = self.windows.finish(self.windows.targets(self.origins), self.origins)
        self._targets = np.where(is_test, np.nan, targets)
        self.candidates = [name for name in CANDIDATES if count <= MOST_SERIES or name not in JOINT]
        if count == 1 or count > MANY_SERIES:
            self.candidates = [name for name in self.candidates if name != "joint_ridge"]
        self.validation: dict[str, float] = {}
        self._given = dict(given or {})
        if options.pretrained:
            self.candidates.append("pretrained")
            self._given.setdefault("pretrained", Pretrained(options.pretrained, self._device))
        self._fitted = dict(self._given)
        self._forecasts: dict[str, Floats] = {}
        self._best_epochs: dict[str, int] = {}
        self._weights: dict[str, Floats] = {}
        self._checkpoints = Checkpoints()

    def _divide(self, shares: Shares, seasons: Seasons | None) -> None:
        """Line the table up, find its seasons before the test rows, and split it."""
        panel, options = self._table, self.options
        self.follows_clock = follows_clock(panel)
        panel = panel.on_local_clock() if self.follows_clock else panel
        panel = panel.from_row(first) if (first := int(panel.starts.min())) else panel
        lags, rows = panel.lags, len(panel.values)
        panel = panel.shifted(lags)
        typical = float(np.median(rows - panel.starts)) / rows if lags.any() else 1.0
        end = split_rows(panel, shares, options, (), typical).validation_end
        if seasons is None:
            seasons = find_seasons(panel.values[:end], panel.grid.frequency, options.season)
        self.split = split = split_rows(panel, shares, options, seasons, typical)
        self.seasons = seasons if seasons and round(seasons[0]) < split.training_end else ()
        if seasons and not self.seasons:
            warn(
                "season_too_long",
                f"The {split.training_end:,} training rows do not hold a season of "
                f"{round(seasons[0]):,}, so no model uses one. Give more rows, or `season`.",
            )
        if not isinstance(shares, str) and shares[2] and split.training_end < int(rows * shares[0]):
            warn(
                "split_adjusted",
                f"To hold whole horizons, the rows were split {split.training_end:,} / "
                f"{end - split.training_end:,} / {rows - end:,}.",
            )
        is_late = panel.starts >= end  # only test rows could give such a series a scale
        if is_late.any():
            names = listing(np.array(panel.names)[is_late])
            warn("late_series", f"Left out, for starting only in the test rows: {names}.")
        self.panel, self.lags = panel.select(~is_late), lags[~is_late]

    @property
    def season(self) -> int:
        """The shortest season in whole rows, or 1."""
        return self.scaling.season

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
        is_gap = np.isnan(self.panel.values) & (
            np.arange(len(self.panel.values))[:, None] >= self.windows.starts
        )
        return {
            "n_series": self.windows.n_series,
            "n_rows": len(self._table.values),
            "freq": self.panel.grid.frequency.name,
            "season": self.season,
            "seasons": self.seasons,
            "lookback": self.split.lookback,
            "horizon": self.split.horizon,
            "missing_fraction": float(is_gap.sum() / (len(is_gap) - self.windows.starts).sum()),
        }

    def check(self, models: Collection[str]) -> None:
        """Refuse what cannot be fitted before any training, and warn if a network will be slow."""
        count, source = self.windows.n_series, self.panel.source
        if count > MOST_SERIES and set(models) & {*NETWORKS, *JOINT}:
            raise InputError(
                f"{source}: {count:,} series are more than the {MOST_SERIES:,} that a model can "
                "read together.\nChoose some with `columns`, or use a baseline such as ridge."
            )
        if count > MANY_SERIES and set(models) & {*NETWORKS, "auto"}:
            advice = "None is tried." if count > MOST_SERIES else "ridge is far quicker."
            warn(
                "many_series",
                f"{source} has {count:,} series, and a network's time grows with their square. "
                f"{advice}",
            )
        if (outliers := np.argwhere(self.windows.outliers)).size:
            names, rows = np.array(self.panel.names)[outliers[:, 0]], outliers[:, 1]
            stamps = self.panel.grid.labels(rows - self.lags[outliers[:, 0]])
            places = listing(map("{} at {}".format, names, stamps), limit=3)
            warn(
                "outliers_cut",
                f"{source}: far outside all earlier values, and cut short: {places}.",
            )
        if "pretrained" in self.candidates:
            self.validate("pretrained")

    def validate(self, model: str) -> float:
        """Return a model's validation MAE."""
        if model not in self.validation:
            errors = self.forecasts(model) - self._targets
            self.validation[model] = float(np.nanmean(np.abs(errors)))
        return self.validation[model]

    def forecasts(self, model: str) -> Floats:
        """Return a model's finished forecasts from the validation origins."""
        if model not in self._forecasts:
            if model == "auto":
                weights = self._blend(self.fitted).weights_at(self.windows, self.origins)
                members = zip(weights, self.weights(), strict=True)
                found = np.asarray(sum(own * self.forecasts(name) for own, name in members))
            else:
                found = self.fitted(model).predict(self.windows, self.origins)
                found = self.windows.finish(found, self.origins)
            self._forecasts[model] = found
        return self._forecasts[model]

    def intervals(self, model: str) -> Intervals:
        """Return a model's prediction intervals."""
        forecasts, kind = self.forecasts(model), self.options.intervals
        return Intervals.calibrate(
            forecasts, self._targets, self.windows, self.origins, self.seasons, kind
        )

    def weights(self) -> dict[str, Floats]:
        """Return the models that `auto` uses, with each one's weight in each series."""
        if not self._weights:
            names, actual = self.candidates, self._targets
            errors = np.stack([self.forecasts(name) - actual for name in names])
            is_squared = self.scaling.sparse | (self.options.loss == "mse")
            allowed = np.array([self._suits(name) for name in names])
            # Before a step all models are equally right, and after it only the last value is.
            # Steps that some model foresees, as in a tariff, are left to that model.
            naive, totals = names.index("naive"), np.nansum(np.abs(errors), axis=(1, 3))
            is_held = allowed[naive] & self.windows.stepwise(self.split.validation_end)
            is_held &= totals[naive] <= 2 * totals.min(axis=0) + 1e-9
            allowed[:, is_held] = (np.arange(len(names)) == naive)[:, None]
            horizons = (1 + np.ptp(self.origins)) / self.split.horizon
            found = choose_weights(names, errors, is_squared, allowed, horizons)
            self._weights = {name: x for name, x in zip(names, found, strict=True) if x.any()}
        return self._weights

    def choice(self, model: str) -> str:
        """Return a model's name; for `auto`, that of its only member, or `blend`."""
        names = list(self.weights()) if model == "auto" else [model]
        return names[0] if len(names) == 1 else "blend"

    def fitted(self, model: str) -> Predictor:
        """Return a model of the training rows. `auto` is as users get it: refitted."""
        if model not in self._fitted:
            is_auto = model == "auto"
            self._fitted[model] = (
                self._blend(self.refitted) if is_auto else self._fit(model, self.split.training_end)
            )
        return self._fitted[model]

    def refitted(self, model: str) -> Predictor:
        """Return a model that has learned from the validation rows too."""
        if model == "auto" or model in self._given:
            return self.fitted(model)
        if not isinstance(network := self.fitted(model), Neural):
            return self._fit(model, self.split.validation_end)
        # Training anew would double the time, so it goes on for a quarter as long again.
        best, recipe = self._best_epochs[model], network.recipe
        more = replace(
            recipe, epochs=1 + best // 4, learning_rate=recipe.rate(best + 1), seed=recipe.seed + 1
        )
        network, split = (
            copy.deepcopy(network),
            replace(self.split, training_end=self.split.validation_end),
        )
        network.recipe = more
        Training(network, self.windows, split).run(f"{model}-refit", self._checkpoints)
        network.recipe = recipe
        return network

    def recipe(self, model: str) -> Recipe:
        """Return a network's recipe."""
        dated = self.panel.grid.frequency.is_dated
        return self.options.recipe(model, windows=len(self.split.training), dated=dated)

    def _blend(self, fit: Callable[[str], Predictor]) -> Blend:
        weights = self.weights()
        lengths = self.split.validation_end - self.windows.starts
        needs = np.array([np.minimum(self._rows_needed(name), lengths) for name in weights])
        members = {name: fit(name) for name in weights}
        steady = sum(own[:, None] * self.forecasts(name) for name, own in weights.items())
        errors = np.abs(steady - self._targets)[..., :TRACKED_ROWS]
        counts = np.count_nonzero(~np.isnan(errors), axis=(0, 2))
        usual = np.where(counts, np.nansum(errors, axis=(0, 2)) / counts.clip(1), 1)
        return Blend(members, np.array(list(weights.values())), needs, usual)

    def _rows_needed(self, model: str) -> int:
        if model == "seasonal_ridge":
            return round(1.5 * max(self.seasons, default=1))
        return self.split.lookback if model in ("ridge", *JOINT) else 1

    def _suits(self, model: str) -> Mask:
        """Return the series for which `auto` may use a model."""
        lengths: Integers = self.split.validation_end - self.windows.starts
        suits = lengths >= (self.split.lookback if model in ("ridge", *JOINT) else 1)
        if model not in ("ets", "seasonal_ridge", "pretrained") and self.seasons:
            # These two learn a season from its second cycle. Where that ends in the validation
            # rows, their errors there say nothing of how well they do when refitted.
            trained, two_cycles = self.split.training_end - self.windows.starts, 2 * self.seasons[0]
            suits &= (trained >= two_cycles) | (lengths < two_cycles)
        if model == "joint_ridge":
            return suits & (self.lags <= self.split.lookback)
        # A median, or one past value, says little of a sparse series' total.
        return suits & ~self.scaling.sparse if model in ("pretrained", "naive") else suits

    def _fit(self, model: str, end: int) -> Predictor:
        split, windows = replace(self.split, training_end=end), self.windows
        if model in ("naive", "seasonal_naive"):
            return Repeat(self.season if model == "seasonal_naive" else 1)
        if model == "ridge":
            return Ridge.fit(windows, split.training, split.lookback)
        if model == "joint_ridge":  # a series that ended long ago leads no other
            return JointRidge.fit(
                windows,
                split.training,
                split.lookback,
                self.lags <= max(split.lookback, self.lags.min()),
            )
        if model in ("ets", "seasonal_ridge"):
            return (Smoothing if model == "ets" else SeasonalRidge).fit(windows, end, self.seasons)
        neural = Neural(
            windows.n_series, split.lookback, split.horizon, self.recipe(model), self._device
        )
        training = Training(neural, windows, split)
        training.run(model, self._checkpoints)
        self._best_epochs[model] = training.best_epoch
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
            extreme = (
                np.abs((self.panel.values - self.scaling.mean) / self.scaling.scale).T > 1e12
            ).any(axis=1)
        if extreme.any():
            raise InputError(
                f"{self.panel.source}: {listing(np.array(self.panel.names)[extreme])} moves a "
                "trillion times further than in its training rows. Blank out any placeholders."
            )
