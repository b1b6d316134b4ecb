"""What c2r claims, and how each figure follows from the trials."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    Row,
    Run,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    proportion,
    run_isolated,
    worst,
)
from ..options import DEFAULT_ATTACKS, DEFAULT_READING, READINGS
from . import costs, experiments
from .experiments import SCALES, Data

claims = ClaimSet()

_RIVALS = ("dm", "rome", "guard")
_SEEDS: dict[Data, int] = {"fashion_mnist": 20, "cifar10": 4}
# Side arms run on only the first of a full check's seeds.
_DM_SEEDS: dict[Data, int] = {"fashion_mnist": 8, "cifar10": 3}
_RIVAL_SEEDS: dict[Data, int] = {"fashion_mnist": 4, "cifar10": 3}
_SIDE_SEEDS: dict[Data, int] = {"fashion_mnist": 3, "cifar10": 2}
_MEMORY_IMAGES = (2_000, 100_000)


def _attacks(run: Run) -> Sequence[str]:
    return run.pick(quick=["fgsm", "pgd"], full=list(DEFAULT_ATTACKS))


def _tasks(run: Run, data: Data, place: int) -> dict[str, Row]:
    """Return what is scored on the seed at this place. One job does it all, to share pools."""
    is_fashion, is_early = data == "fashion_mnist", place < _SIDE_SEEDS[data]
    has_rivals = place < _RIVAL_SEEDS[data]
    rivals = _RIVALS if has_rivals else ["dm"] if place < _DM_SEEDS[data] else []
    arms = ["random", "c2r", *rivals]
    attacks = _attacks(run) if has_rivals else []
    tasks: dict[str, Row] = {arm: {"arm": arm, "attacks": attacks} for arm in arms}
    if run.preset == "quick":
        return tasks
    if is_early:
        tasks |= {arm: {"arm": arm, "split": "validation"} for arm in READINGS}
    if is_fashion and has_rivals:
        tasks["random anchors"] = {"arm": "random anchors"}
    if is_fashion and is_early:
        tasks |= {
            f"{arm}, trained adversarially": {
                "arm": arm,
                "adversarial_training": True,
                "networks": 1,
            }
            for arm in ("random", "c2r")
        }
    if is_fashion and place == 0:
        few = {"few": experiments.AUTOATTACK_IMAGES, "networks": 1}
        tasks["autoattack"] = {"arm": "c2r", "attacks": ["clean", "pgd", "autoattack"], **few}
    return tasks


def _results(run: Run, data: Data, *tasks: str) -> dict[str, list[Row]]:
    """Return each task's rows, on the seeds that ran them all."""
    if data == "cifar10":
        run.require_full()
    jobs = [
        {"data": data, "seed": seed, "tasks": planned, "quick": run.preset == "quick"}
        for place, seed in enumerate(run.seeds(quick=3, full=_SEEDS[data]))
        if set(tasks) <= set(planned := _tasks(run, data, place))
    ]
    found = run.map(experiments.trial, jobs)
    return {task: [each[task] for each in found] for task in tasks}


def _setting(run: Run, data: Data, images: str = "test", networks: int | None = None) -> str:
    scale = experiments.scale_of(data, run.preset == "quick")
    networks = networks or scale.networks
    counted = "1 network is" if networks == 1 else f"{networks} networks are"
    return (
        f"{scale.title} at {scale.side} pixels, eps {scale.levels}/255, 10 images a class from "
        f"{experiments.REAL_IMAGES:,}, width {scale.width}, a pool of {scale.pool}, "
        f"{experiments.STEPS} "
        f"iterations; for each seed, {counted} trained for {experiments.TRAINING_STEPS} steps and "
        f"scored on {scale.test_images:,} {images} images in all"
    )


def _column(rows: Iterable[Row], *keys: str) -> list[float]:
    return [float(np.mean([row[key] for key in keys])) for row in rows]


def _means(rows: list[Row], keys: Iterable[str] = ("clean", "pgd")) -> Row:
    return {key.removeprefix("few "): float(np.mean(_column(rows, key))) for key in keys}


def _lead(run: Run, data: Data, key: str, ours: str, theirs: str) -> Measurement:
    found = _results(run, data, ours, theirs)
    return paired_difference(
        _column(found[ours], key),
        _column(found[theirs], key),
        setting=_setting(run, data),
        details=[{"set": name, **_means(rows, [key])} for name, rows in found.items()],
    )


def _declare_comparisons(data: Data) -> None:
    title, suffix = SCALES[data].title, "_cifar10" if data == "cifar10" else ""

    @claims.add(
        id=f"beats_random_clean{suffix}",
        kind="ours",
        statement=f"On {title}, the set trains more accurate networks than random images.",
        metric="lead in clean accuracy, in points",
        baseline="the starting images",
        bar=">= 2",
    )
    def beats_random_clean(run: Run) -> Measurement:
        return _lead(run, data, "clean", "c2r", "random")

    @claims.add(
        id=f"beats_random_attacked{suffix}",
        kind="ours",
        statement=f"On {title}, the set trains more robust networks than random images.",
        metric="lead in accuracy under PGD, in points",
        baseline="the starting images",
        bar=">= 3",
    )
    def beats_random_attacked(run: Run) -> Measurement:
        return _lead(run, data, "pgd", "c2r", "random")

    @claims.add(
        id=f"most_robust{suffix}",
        kind="paper",
        statement=f"On {title}, c2r is the most robust distiller.",
        metric="least lead in mean accuracy over the attacks, in points",
        baseline="dm, and the robust terms of ROME and GUARD",
        bar="> 0",
        paper="2.8 points on average; on CIFAR-10 under PGD, 29.1 against ROME's 24.0",
    )
    def most_robust(run: Run) -> Measurement:
        found = _results(run, data, "c2r", *_RIVALS, "random")
        keys = [f"few {name}" for name in _attacks(run)]
        robust = {name: _column(rows, *keys) for name, rows in found.items()}
        return worst(
            {rival: paired_difference(robust["c2r"], robust[rival]) for rival in _RIVALS},
            setting=f"{_setting(run, data)}; attacks see {experiments.FEW_IMAGES} images a network",
            details=[
                {
                    "set": name,
                    **_means(rows, ["clean", *keys]),
                    "mean": float(np.mean(robust[name])),
                }
                for name, rows in found.items()
            ],
        )

    @claims.add(
        id=f"keeps_clean_accuracy{suffix}",
        kind="paper",
        statement=f"On {title}, c2r keeps the clean accuracy of distribution matching.",
        metric="lead in clean accuracy, in points",
        baseline="dm",
        bar=">= -1.5",
        paper="on CIFAR-10, 48.3 against ROME's 47.9",
    )
    def keeps_clean_accuracy(run: Run) -> Measurement:
        return _lead(run, data, "clean", "c2r", "dm")


_declare_comparisons("fashion_mnist")
_declare_comparisons("cifar10")


@claims.add(
    kind="ours",
    statement="Five readings of how the loss reaches the pixels are compared.",
    metric="the default's lead under PGD over the best of the others, in points",
    baseline="the four other readings",
)
def readings(run: Run) -> Measurement:
    """Compare the readings on validation images, which is where the default was chosen."""
    run.require_full()
    robust: dict[str, list[float]] = {name: [] for name in READINGS}
    strata, details = list[str](), []
    for data, scale in SCALES.items():
        found = _results(run, data, *READINGS)
        for name, rows in found.items():
            robust[name] += _column(rows, "pgd")
            details.append({"data": scale.title, "reading": name, **_means(rows)})
        strata += [data] * len(found[DEFAULT_READING])
    default = robust.pop(DEFAULT_READING)
    leads = {name: paired_difference(default, x, strata=strata) for name, x in robust.items()}
    best = min(leads, key=lambda name: leads[name].value)
    setting = ". ".join(_setting(run, data, "validation") for data in SCALES)
    setting += f"; the best other is {best}"
    return dataclasses.replace(leads[best], setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="The curriculum helps.",
    metric="lead in accuracy under PGD, in points",
    baseline="anchors drawn at random",
    bar="> 0",
    paper="28.4 against 26.0",
)
def curriculum_helps(run: Run) -> Measurement:
    """Compare with random anchors, in the pool and in the pixels' loss."""
    run.require_full()
    return _lead(run, "fashion_mnist", "pgd", "c2r", "random anchors")


@claims.add(
    kind="ours",
    statement="The set is compared with random images under adversarial training too.",
    metric="lead in accuracy under PGD, in points, when both are trained adversarially",
    baseline="the starting images",
)
def adversarial_training(run: Run) -> Measurement:
    """Compare the sets when the networks train on PGD's attacks of them."""
    run.require_full()
    names = (f"{arm}, trained adversarially" for arm in ("c2r", "random"))
    lead = _lead(run, "fashion_mnist", "pgd", *names)
    return dataclasses.replace(lead, setting=_setting(run, "fashion_mnist", networks=1))


@claims.add(
    kind="ours",
    statement="A network trained on the set is put through AutoAttack.",
    metric="share of images that stay right under AutoAttack",
)
def autoattack(run: Run) -> Measurement:
    """Attack one network on a few images."""
    run.require_full()
    rows = _results(run, "fashion_mnist", "autoattack")["autoattack"]
    found = _means(rows, ["few clean", "few pgd", "few autoattack"])
    setting = (
        f"one network trained on the Fashion-MNIST set; {experiments.AUTOATTACK_IMAGES} images"
    )
    robust = round(found["autoattack"] / 100 * experiments.AUTOATTACK_IMAGES)
    shares = {name: percent / 100 for name, percent in found.items()}
    return proportion(robust, experiments.AUTOATTACK_IMAGES, setting=setting, details=[shares])


def _searches(run: Run) -> tuple[list[Row], str]:
    jobs = [{"seed": seed} for seed in run.seeds(quick=3, full=5)]
    setting = (
        f"{costs.SCORED_IMAGES} Fashion-MNIST images at eps 8/255, with no warm start, on networks "
        "trained on real images"
    )
    return run.map(costs.compare_searches, jobs, timed=True), setting


@claims.add(
    kind="paper",
    statement="Line search is cheap.",
    metric="PGD's CPU time / line search's",
    baseline="10-step PGD",
    bar=">= 3",
    paper="1.4 times faster overall",
)
def line_search_is_cheap(run: Run) -> Measurement:
    """Time the perturbation score both ways."""
    rows, setting = _searches(run)
    times = _column(rows, "pgd_seconds"), _column(rows, "line_search_seconds")
    return paired_ratio(*times, setting=setting, details=rows)


@claims.add(
    kind="paper",
    statement="Line search ranks samples as PGD does.",
    metric="Spearman's correlation of the scores",
    baseline="10-step PGD",
    bar=">= 0.95",
)
def line_search_ranks_alike(run: Run) -> Measurement:
    """Correlate the perturbation score found both ways."""
    rows, setting = _searches(run)
    return mean(_column(rows, "rank_correlation"), setting=setting)


@claims.add(
    kind="speed",
    statement="Distilling is faster than the usual distribution-matching loop on torch's layers.",
    metric="iterations a CPU second, pool included / the loop's",
    baseline="the usual loop, written here: each iteration takes a fresh network of torch's own "
    f"layers and {costs.PEER_IMAGES} real images a class",
    bar=">= 3",
)
def faster_than_usual_loop(run: Run) -> Measurement:
    """Time the parts of both loops, and scale them to a run of the default length."""
    data: Data = "cifar10" if run.preset == "full" else "fashion_mnist"
    jobs = [{"data": data, "seed": seed} for seed in run.seeds(quick=3, full=4)]
    rows, scale = run.map(costs.time_distillation, jobs, timed=True), SCALES[data]
    ours = [row["pool_seconds"] + row["iteration_seconds"] for row in rows]
    peers = {"torch's own": "usual_loop_seconds", "our fused ones": "fused_loop_seconds"}
    leads = {layers: paired_ratio(_column(rows, key), ours) for layers, key in peers.items()}
    usual, fused = leads.values()
    return dataclasses.replace(
        usual,
        setting=f"{scale.title} at {scale.side} pixels, width {scale.width}; {costs.ITERATIONS} "
        f"iterations and a pool of {costs.POOL}, scaled up from one network, "
        f"{costs.TIMED_ITERATIONS} of our iterations and {costs.TIMED_PEER_ITERATIONS} of its; "
        f"if the loop is given our fused layers, the ratio is {fused.value:.1f}",
        details=[
            {
                "the loop's layers": layers,
                "its seconds": float(np.mean(_column(rows, key))),
                "our seconds": float(np.mean(ours)),
                "ratio": leads[layers].value,
            }
            for layers, key in peers.items()
        ],
    )


@claims.add(
    kind="ours",
    statement="Memory grows with the data only by its uint8 pixels.",
    metric="growth of peak memory / growth of the pixels",
    bar="<= 1.1",
)
def memory_follows_pixels(run: Run) -> Measurement:
    """Distill few and many images, each in a process of its own."""
    run.require_full()
    rows = []
    for count in _MEMORY_IMAGES:
        found = run_isolated(costs.distill_noise, {"seed": run.seed, "count": count})
        rows.append(
            {"images": count, "pixels_MB": found.value / 1e6, "peak_MB": found.peak_bytes / 1e6}
        )
    peak, pixels = (rows[1][key] - rows[0][key] for key in ("peak_MB", "pixels_MB"))
    setting = "random color images of 32 pixels a side; a tenth is allowed for labels and noise"
    return exact(peak / pixels, n=len(rows), setting=setting, details=rows)


@claims.add(
    kind="harness",
    statement="Attacks stay in their ball and in [0, 1], and a radius of 0 moves nothing.",
    metric="largest overshoot of a pixel",
    bar="<= 1e-6",
)
def attacks_stay_in_bounds(run: Run) -> Measurement:
    """Attack a few images with every attack but AutoAttack."""
    (rows,) = run.map(costs.measure_overshoot, [{"seed": run.seeds(quick=1, full=1)[0]}])
    setting = "five attacks on 50 Fashion-MNIST images, at eps 8/255 and 0"
    return exact(max(_column(rows, "overshoot")), n=len(rows), setting=setting)


claims.not_measured(
    "cifar100",
    kind="paper",
    statement="On CIFAR-100, c2r is the most robust distiller.",
    reason="A hundred classes at the paper's width need a GPU.",
)
claims.not_measured(
    "imagenet_subsets",
    kind="paper",
    statement="On Tiny-ImageNet and subsets of ImageNet, c2r is the most robust distiller.",
    reason="Needs ImageNet and a GPU.",
)
