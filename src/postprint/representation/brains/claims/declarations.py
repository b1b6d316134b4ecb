"""What brains claims, and how each figure follows from the jobs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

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
    worst,
)
from postprint.core import extras
from postprint.models.encoders import MINILM
from ..algorithm.granger import LEVEL
from ..api.studies import granger
from ..options import TRENDS
from . import benchmarks, experiments

claims = ClaimSet()

VISION = {"ResNet-50": "microsoft/resnet-50", "DINOv2": "facebook/dinov2-small"}
LANGUAGE = {"MiniLM": MINILM}
TRAINING = {"pictures": 8000, "checkpoints": 40, "steps_between": 20}
NSD_SIZE = {"stimuli": 10_000, "voxels": 20_000, "width": 768}
RIDGE_SIZE = {"stimuli": 400, "width": 768, "voxels": 2000}
MODELS_SWEPT = 630

_GAIN = "RSA score, trained less untrained"
_CURVES = "pairs of rising curves of 40 points, with time constants 0.08 and 0.3 and noise 0.02"
_PAIRS = "6 layers of 768 features, 20 regions of 300 voxels, {stimuli} stimuli"
_TOO_LARGE = "Needs the Natural Scenes Dataset and hundreds of large models."


def _gains(run: Run, models: dict[str, str]) -> Measurement:
    seeds, cases, details = run.seeds(quick=1, full=5), {}, []
    for name, model in models.items():
        jobs = [{"model": model, "data_set": "objects92", "seed": x} for x in (None, *seeds)]
        scores = np.array(
            [[x["score"] for x in rows] for rows in run.map(experiments.score_subjects, jobs)]
        )
        trained, untrained = scores[0], scores[1:].mean(axis=0)
        cases[name] = gain = paired_difference(trained, untrained)
        means = {"trained": trained.mean(), "untrained": untrained.mean(), "gain": gain.value}
        details.append({"model": name, **means, "low": gain.bounds[0], "high": gain.bounds[1]})
    setting = (
        f"{' and '.join(models)}; human inferior temporal cortex (objects92); 4 subjects, each at "
        f"the layer that is best on the others; untrained copies: {len(seeds)}; the interval is "
        "over subjects"
    )
    return worst(cases, setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="Trained vision models align with the brain.",
    metric=_GAIN,
    baseline="untrained copies",
    bar="> 0",
)
def vision_models_align(run: Run) -> Measurement:
    """Score ResNet-50 on the pictures, and in full DINOv2 too."""
    return _gains(run, run.pick(quick=dict(list(VISION.items())[:1]), full=VISION))


@claims.add(
    kind="paper",
    statement="A language model that reads the pictures' captions aligns with the brain.",
    metric=_GAIN,
    baseline="untrained copies",
    bar="> 0",
)
def caption_models_align(run: Run) -> Measurement:
    """Score MiniLM on model-labelled captions."""
    return _gains(run, LANGUAGE)


@claims.add(
    kind="paper",
    statement="Inferior temporal cortex prefers deeper layers than early visual cortex.",
    metric="relative depth of a subject's best layer, IT less EVC",
    baseline="early visual cortex",
    bar="> 0",
)
def it_prefers_deeper_layers(run: Run) -> Measurement:
    """Compare each subject's best depths in the two regions, averaged over the models."""
    run.require_full()
    jobs = [{"model": model, "data_set": "algonauts78"} for model in VISION.values()]
    found = zip(VISION, run.map(experiments.score_subjects, jobs), strict=True)
    table = pd.DataFrame([{"model": name, **row} for name, rows in found for row in rows])
    depths = table.pivot_table("depth", "subject", "region")
    means = table.groupby(["model", "region"])[["depth", "score", "ceiling_low"]].mean()
    return paired_difference(
        depths["IT"],
        depths["EVC"],
        setting=f"algonauts78, whose subjects hardly agree; RSA; mean of {' and '.join(VISION)}",
        details=means.reset_index().to_dict("records"),
    )


def _trainings(run: Run) -> tuple[list[Row], str]:
    run.require_full()
    seeds = run.seeds(quick=5, full=5)
    setting = (
        f"{len(seeds)} runs of a four-layer network on {TRAINING['pictures']:,} CIFAR-10 pictures, "
        f"{TRAINING['checkpoints']} checkpoints each; test accuracy, and RSA on objects92"
    )
    return run.map(experiments.follow_training, [{"seed": x, **TRAINING} for x in seeds]), setting


@claims.add(
    kind="paper",
    statement="Alignment follows performance.",
    metric="Pearson's r across checkpoints",
    baseline="no correlation",
    bar="> 0",
    paper="0.53 across vision models",
)
def alignment_follows_performance(run: Run) -> Measurement:
    """Correlate across each run's checkpoints, which stand in for the paper's models."""
    runs, setting = _trainings(run)
    details = [
        {"r": np.corrcoef(x["score"], x["performance"])[0, 1], "accuracy": x["performance"][-1]}
        | {"first_rsa": x["score"][0], "last_rsa": x["score"][-1]}
        for x in runs
    ]
    return mean([row["r"] for row in details], setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="In training, alignment comes before performance.",
    metric="1 if Granger's verdict is alignment_leads",
    baseline="the reverse direction",
    bar=">= 1",
)
def alignment_leads(run: Run) -> Measurement:
    """Test both directions, with the runs combined by Fisher's method."""
    runs, setting = _trainings(run)
    scores, results, steps = ([x[key] for x in runs] for key in ("score", "performance", "step"))
    found = granger(scores, results, steps=steps)
    details = [
        {"run": name}
        | {f"p_{key}": x[key]["p"] for key in x if "_to_" in key}
        | {f"{key}_rise_step": step for key, step in x["rise_steps"].items()}
        for name, x in [*enumerate(found.runs, start=1), ("combined", vars(found))]
    ]
    setting += f"; the verdict was {found.verdict}"
    return exact(found.verdict == "alignment_leads", n=len(runs), setting=setting, details=details)


claims.not_measured(
    "correlation_across_models",
    kind="paper",
    statement="Across 630 models, alignment follows performance in vision and in language.",
    paper="r = 0.53 for vision, 0.89 for language",
    reason=_TOO_LARGE,
)
claims.not_measured(
    "modalities_prefer_regions",
    kind="paper",
    statement="Language models align with limbic and integrative regions, and vision models with "
    "visual ones.",
    reason=_TOO_LARGE,
)


def _simulate(run: Run, coupling: float) -> tuple[Row, int, list[Row]]:
    """Return the default test's verdicts, their number, and their shares in other cases too."""
    count, (seed,) = run.pick(quick=1000, full=4000), run.seeds(quick=1, full=1)
    cases = [{"trend": TRENDS[0], "shape": shape} for shape in experiments.SHAPES]
    cases += [{"trend": trend, "shape": "saturating"} for trend in TRENDS[1:]]
    cases = run.pick(quick=cases[:1], full=cases)
    shared = {"seed": seed, "coupling": coupling, "count": count}
    rows = run.map(experiments.simulate_curves, [shared | case for case in cases])
    shares = [{verdict: times / count for verdict, times in row.items()} for row in rows]
    return rows[0], count, [case | row for case, row in zip(cases, shares, strict=True)]


@claims.add(
    kind="harness",
    statement="The Granger test raises few false alarms on unrelated rising curves.",
    metric="share of verdicts other than neither",
    bar="<= 0.08",
)
def granger_false_alarms(run: Run) -> Measurement:
    """Count alarms in either direction. In full, the details add other curves and tests."""
    verdicts, count, details = _simulate(run, 0.0)
    setting = f"{count:,} {_CURVES}; level {LEVEL} over both directions"
    return proportion(count - verdicts["neither"], count, setting=setting, details=details)


@claims.add(
    kind="harness",
    statement="The Granger test finds a planted lead.",
    metric="share with the verdict alignment_leads",
    bar=">= 0.8",
)
def granger_power(run: Run) -> Measurement:
    """Count how often the planted direction, and it alone, is found."""
    verdicts, count, details = _simulate(run, 0.8)
    setting = f"{count:,} {_CURVES}; the noise coupled by 0.8 at one lag"
    return proportion(verdicts["alignment_leads"], count, setting=setting, details=details)


@claims.add(
    kind="harness",
    statement="RSA scores and ceilings equal rsatoolbox's.",
    metric="largest difference",
    baseline="rsatoolbox",
    bar="<= 1e-10",
)
def rsa_equals_rsatoolbox(run: Run) -> Measurement:
    """Compare on real RDMs."""
    run.require("rsatoolbox")
    [gaps] = run.map(benchmarks.compare_with_rsatoolbox, [{"seed": run.seeds(quick=1, full=1)[0]}])
    return exact(max(gaps), n=len(gaps), setting="3 random layers, and the 4 subjects of objects92")


def _race(run: Run, job: Callable[..., Row], sizes: Row, order: str, setting: str) -> Measurement:
    rows = run.map(job, [{"seed": x, **sizes} for x in run.seeds(quick=3, full=6)], timed=True)
    times = ([row[f"{side}_seconds"] for row in rows] for side in order.split("/"))
    return paired_ratio(*times, setting=f"{setting}; generated; one thread", details=rows)


@claims.add(
    kind="speed",
    statement="CKA of many layers at once is faster than pair by pair.",
    metric="CPU time pair by pair / ours",
    baseline="a NumPy function of one pair",
    bar=">= 3",
)
def cka_beats_pairwise(run: Run) -> Measurement:
    """Time the same scores both ways."""
    sizes = {"stimuli": run.pick(quick=200, full=400)}
    return _race(run, benchmarks.time_cka, sizes, "peer/ours", _PAIRS.format(**sizes))


@claims.add(
    kind="speed",
    statement="RSA keeps up with rsatoolbox.",
    metric="our CPU time / rsatoolbox's",
    baseline="rsatoolbox's calc_rdm and compare",
    bar="<= 1.2",
)
def rsa_keeps_up(run: Run) -> Measurement:
    """Time the same scores both ways."""
    run.require("rsatoolbox")
    sizes = {"stimuli": run.pick(quick=200, full=400)}
    return _race(run, benchmarks.time_rsa, sizes, "ours/peer", _PAIRS.format(**sizes))


@claims.add(
    kind="speed",
    statement="Encoding models are fitted faster than by himalaya.",
    metric="himalaya's CPU time / ours",
    baseline="KernelRidgeCV with five inner folds, on NumPy",
    bar=">= 2",
)
def encoding_beats_himalaya(run: Run) -> Measurement:
    """Time the same folds and penalties. The details show that the scores are level."""
    run.require("himalaya")
    setting = "{stimuli} stimuli, {width} features, {voxels:,} voxels".format(**RIDGE_SIZE)
    return _race(run, benchmarks.time_encoding, RIDGE_SIZE, "peer/ours", setting)


@claims.add(
    kind="ours",
    statement="At the size of an NSD subject, CKA and encoding fit in a laptop's memory.",
    metric="peak GB of the whole process",
    bar="< 8",
)
def fits_in_memory(run: Run) -> Measurement:
    """Measure each metric in a process of its own."""
    run.require_full()
    (seed,) = run.seeds(quick=1, full=1)
    jobs = [{"metric": metric, "seed": seed, **NSD_SIZE} for metric in ("cka", "encoding")]
    rows = run.map(benchmarks.measure_memory, jobs, timed=True)
    setting = (
        "generated: {stimuli:,} stimuli shown once, {voxels:,} voxels in 4 regions, one layer of "
        "{width}; align, with the raw responses held in memory too"
    ).format(**NSD_SIZE)
    return exact(max(row["peak_gb"] for row in rows), n=len(rows), setting=setting, details=rows)


@claims.add(
    kind="harness",
    statement="A sweep of 630 models survives a killed worker and a broken model, and a rerun "
    "does only what is missing.",
    metric="counts that are not as planned",
    bar="<= 0",
)
def sweep_survives(run: Run) -> Measurement:
    """Test the machinery on tiny random networks. This is no finding about brains."""
    run.require_full()
    extras.require("cluster", "A sweep on Dask workers")
    count, (seed,) = MODELS_SWEPT, run.seeds(quick=1, full=1)
    [passes] = run.map(benchmarks.sweep_many, [{"seed": seed, "count": count}], timed=True)
    plans: list[dict[str, Any]] = [
        {
            "done": count - 1,
            "skipped": 0,
            "failed": 1,
            "in_table": count - 1,
            "worker_killed": True,
        },
        {"done": 1, "skipped": count - 1, "failed": 0, "in_table": count},
    ]
    wrong = sum(x[key] != plan[key] for x, plan in zip(passes, plans, strict=False) for key in plan)
    setting = f"{count} tiny random networks on 2 Dask workers; the rerun in one process"
    return exact(wrong, n=count, setting=setting, details=passes)
