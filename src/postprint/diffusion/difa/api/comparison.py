"""Whether DiFA helps one model, and at what strength."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checks import check_count, check_seed
from postprint.core.errors import InputError
from postprint.core.files import PathLike, check_output
from postprint.core.images import Pixels, write_image
from ..algorithm.distances import kernel_difference
from ..algorithm.schedules import Pipeline, family_of
from ..algorithm.wrapping import warn_of_heun
from ..display import COLUMNS, draw_grid
from ..files.features import Encoder
from ..files.sources import FEWEST, MOST, Source, read_features
from ..options import GuidanceOptions
from .sampling import Sampler, picture_seeds
from .scoring import Distances, ReferenceSet

Verdict = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True)
class Difference:
    """DiFA's kernel distance less the plain solver's, with its 95% interval."""

    value: float
    interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """DiFA beside the plain solver, on the same noise. With no reference, the scores are `None`.

    Attributes:
        scheduler: Its short name, such as `dpm++`.
        steps: The solver's steps.
        network_calls: The calls behind each picture, which are the same for both.
        n: The pictures drawn by each.
        strength: DiFA's strength.
        encoder: `dinov2` or `pixels`.
        seconds: The time taken.
        baseline: The plain solver's `kd` and `fd`.
        difa: The same, with DiFA.
        fd_floor: The `fd` of `n` real pictures, or `None` if the reference has under `2 n`.
        kd_difference: The `value` and 95% `interval` of DiFA's `kd` less the baseline's.
        verdict: `better` or `worse` if that interval leaves out 0, or else `inconclusive`.
        pictures: The first eight of each, plain first, shape `(2, 8, height, width, 3)`.
    """

    scheduler: str
    steps: int
    network_calls: int
    n: int
    strength: float
    encoder: str
    seconds: float
    baseline: Distances | None = None
    difa: Distances | None = None
    fd_floor: float | None = None
    kd_difference: Difference | None = None
    verdict: Verdict | None = None
    pictures: Pixels = dataclasses.field(repr=False, compare=False)

    def save_grid(self, path: PathLike) -> Path:
        """Write `pictures` as one PNG, plain above refined."""
        grid = draw_grid(self.pictures, ["plain", f"difa {self.strength:g}"])
        return write_image(check_output(path, suffixes=[".png"]), grid)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The strength to use. Fields that are not listed are as in `Comparison`.

    Attributes:
        strength: The one with the lowest `kd` on the first seeds.
        table: The `strength`, `kd` and `fd` of each, on those seeds.
        kd_difference: That of `strength` on fresh seeds, or `None` if it is 0.
        verdict: The verdict there, or `None`.
        best_strength: `strength` if the verdict is `better`, or else 0.
    """

    scheduler: str
    steps: int
    network_calls: int
    n: int
    strength: float
    encoder: str
    seconds: float
    table: list[dict[str, float]]
    fd_floor: float | None
    kd_difference: Difference | None
    verdict: Verdict | None
    best_strength: float


def compare(
    pipe: Pipeline,
    reference: Source | None = None,
    *,
    steps: int,
    n: int = 64,
    strength: float = 0.75,
    encoder: str = "dinov2",
    image_size: int = 112,
    batch_size: int = 8,
    seed: int = 0,
    **pipe_kwargs: Any,
) -> Comparison:
    """Draw pictures with and without DiFA from the same noise, and score both against real ones.

    Args:
        pipe: A diffusers pipeline that makes pictures. It is left as it was. If its scheduler is
            wrapped, all settings but the strength are kept.
        reference: Real pictures, as in `score`. With none, only the grid's pictures are drawn.
        steps: The solver's steps.
        n: The pictures to draw each way; at least 16.
        strength: As in `wrap`.
        encoder: As in `score`. It runs on the pipeline's device.
        image_size: As in `score`.
        batch_size: Pictures for each call of the pipeline.
        seed: Fixes the noise.
        **pipe_kwargs: For the pipeline. Pictures take turns with a list of prompts.
    """
    sampler = Sampler(pipe, steps, batch_size, pipe_kwargs)
    chosen = Encoder(encoder, image_size, sampler.device)
    return run_comparison(sampler, reference, chosen, n=n, strength=strength, seed=seed)


def tune(
    pipe: Pipeline,
    reference: Source,
    *,
    steps: int,
    n: int = 64,
    strengths: Iterable[float] = (0, 0.25, 0.5, 0.75, 1.25),
    encoder: str = "dinov2",
    image_size: int = 112,
    batch_size: int = 8,
    seed: int = 0,
    **pipe_kwargs: Any,
) -> Tuning:
    """Choose among `strengths` on one set of seeds, and confirm the choice on fresh ones.

    `best_strength` is 0 unless the gain is confirmed. The other arguments are those of `compare`.
    """
    sampler = Sampler(pipe, steps, batch_size, pipe_kwargs)
    chosen = Encoder(encoder, image_size, sampler.device)
    return run_tuning(sampler, reference, chosen, n=n, strengths=strengths, seed=seed)


def run_comparison(
    sampler: Sampler,
    reference: Source | None,
    encoder: Encoder,
    *,
    n: int,
    strength: float,
    seed: int,
) -> Comparison:
    """Do the work of `compare`."""
    started = time.monotonic()
    if GuidanceOptions(strength).strength:
        warn_of_heun(sampler.pipe.scheduler)
    scores: dict[str, Any] = {}
    if reference is None:
        check_count("n", n)
        n = min(n, COLUMNS)
        pictures = np.concatenate(list(sampler.draw(picture_seeds(seed, n), (0, strength))), axis=1)
    else:
        real_set = _read_reference(reference, encoder, n, seed)
        (plain, refined), pictures = _draw(sampler, encoder, picture_seeds(seed, n), (0, strength))
        difference, verdict = _judge(refined, plain, real_set)
        scores = {
            "baseline": real_set.measure(plain),
            "difa": real_set.measure(refined),
            "fd_floor": real_set.floor,
            "kd_difference": difference,
            "verdict": verdict,
        }
    setting = describe_run(sampler, encoder.name, started)
    return Comparison(**setting, n=n, strength=strength, pictures=pictures, **scores)


def run_tuning(
    sampler: Sampler,
    reference: Source,
    encoder: Encoder,
    *,
    n: int,
    strengths: Iterable[float],
    seed: int,
) -> Tuning:
    """Do the work of `tune`."""
    started = time.monotonic()
    if not isinstance(strengths, Iterable):
        raise InputError(f"strengths: expected a list, found {strengths!r}. Write [0.5] for one.")
    tried = sorted({0.0, *(float(GuidanceOptions(value).strength) for value in strengths)})
    if len(tried) == 1:
        raise InputError("strengths: there is nothing to try. Give at least one above 0.")
    real_set = _read_reference(reference, encoder, n, seed)
    arms, _ = _draw(sampler, encoder, picture_seeds(seed, n), tried)
    table = [
        {"strength": strength, **vars(real_set.measure(features))}
        for strength, features in zip(tried, arms, strict=True)
    ]
    strength = min(table, key=lambda row: row["kd"])["strength"]
    difference, verdict = None, None
    if strength:
        fresh = picture_seeds(seed, n, fresh=True)
        (plain, refined), _ = _draw(sampler, encoder, fresh, (0, strength))
        difference, verdict = _judge(refined, plain, real_set)
    return Tuning(
        **describe_run(sampler, encoder.name, started),
        n=n,
        strength=strength,
        table=table,
        fd_floor=real_set.floor,
        kd_difference=difference,
        verdict=verdict,
        best_strength=strength if verdict == "better" else 0.0,
    )


def _read_reference(reference: Source, encoder: Encoder, n: int, seed: int) -> ReferenceSet:
    check_count("n", n, least=FEWEST, most=MOST)
    check_seed(seed)
    return ReferenceSet(read_features(reference, encoder, name="reference", fit=True), n, seed)


def _draw(
    sampler: Sampler, encoder: Encoder, seeds: Sequence[int], strengths: Sequence[float]
) -> tuple[Floats, Pixels]:
    """Return each strength's features, and its first few pictures. The rest are not held."""
    features: list[Floats] = []
    first = []
    for batch in sampler.draw(seeds, strengths):
        if len(features) * sampler.batch_size < COLUMNS:
            first.append(batch[:, :COLUMNS])
        features.append(np.stack([encoder.encode(arm) for arm in batch]))
    return np.concatenate(features, axis=1), np.concatenate(first, axis=1)[:, :COLUMNS]


def _judge(refined: Floats, plain: Floats, real_set: ReferenceSet) -> tuple[Difference, Verdict]:
    value, (low, high), _ = kernel_difference(refined, plain, real_set.real)
    verdict: Verdict = "better" if high < 0 else "worse" if low > 0 else "inconclusive"
    return Difference(value, (low, high)), verdict


def describe_run(sampler: Sampler, encoder: str | None, started: float) -> dict[str, Any]:
    """Return the fields that all results share."""
    return {
        "scheduler": family_of(sampler.pipe.scheduler),
        "steps": sampler.steps,
        "network_calls": sampler.network_calls,
        "encoder": encoder,
        "seconds": time.monotonic() - started,
    }
