"""Draw from a model that is given by name, and keep what lets interrupted work resume."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import postprint
from postprint.core.cache import cache_folder
from postprint.core.checkpoints import Checkpoints
from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.files import check_output_folder
from postprint.core.images import write_image
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.runs import open_run
from postprint.core.serialization import digest
from ..algorithm.wrapping import warn_of_heun
from ..files.pipelines import choose_prompts, load_pipeline
from ..options import GuidanceOptions, SamplingOptions
from .comparison import describe_run
from .sampling import Sampler, picture_seeds


def make_sampler(options: SamplingOptions) -> Sampler:
    """Read the prompts and load the model."""
    prompt = choose_prompts(options.prompt, options.prompts)
    pipe = load_pipeline(options.model, options.scheduler, options.device)
    return Sampler(
        pipe, options.steps, options.batch_size, {} if prompt is None else {"prompt": prompt}
    )


@contextlib.contextmanager
def resumable_sampler(options: SamplingOptions, *work: object) -> Iterator[Sampler]:
    """Yield a sampler that keeps its batches in the cache until the block succeeds.

    `work` tells this job from others on the same model, which may yet resume.
    """
    sampler = make_sampler(options)
    name = digest(_settings(options, sampler), postprint.__version__, work)
    with Checkpoints(cache_folder("difa", name), "difa.batch") as sampler.store:
        yield sampler


def write_samples(options: SamplingOptions, out: Path, n: int, strength: float) -> dict[str, Any]:
    """Write numbered pictures, going on from those that the same settings have left there."""
    started = time.monotonic()
    GuidanceOptions(strength)
    check_count("n", n, most=MAX_ITEMS)
    is_new = not (check_output_folder(out) / "run.json").exists()
    if is_new and any(out.glob("*.png")):
        refuse_unless_forced(out, "already holds other pictures", what="folder")
    sampler = make_sampler(options)
    if strength:
        warn_of_heun(sampler.pipe.scheduler)
    files = [out / f"{index:05d}.png" for index in range(n)]
    settings = {**_settings(options, sampler), "strength": strength}
    with open_run(out, kind="difa.samples", settings=settings):
        for file in files if is_new else ():  # forced: they must not pass for this run's
            file.unlink(missing_ok=True)
        # One is always drawn, which counts the network's calls.
        done = next((index for index, file in enumerate(files) if not file.exists()), n - 1)
        batches = sampler.draw(picture_seeds(options.seed, n), [strength], skip=done)
        pictures = (picture for batch in batches for picture in batch[0])
        for picture, file in zip(pictures, files[done:], strict=True):
            if not file.exists():  # the same picture, unless someone has retouched it
                write_image(file, picture)
    return describe_run(sampler, None, started) | {"n": n, "strength": strength, "files": files}


def _settings(options: SamplingOptions, sampler: Sampler) -> dict[str, Any]:
    """Return all that a picture depends on, besides its number and the strength."""
    folder = Path(options.model).expanduser()
    is_local = (folder / "model_index.json").is_file()
    weights = [*folder.rglob("*.safetensors"), *folder.rglob("*.bin")] if is_local else []
    config = sampler.pipe.scheduler.config
    return {
        "model": options.model,
        "weights_saved": max((file.stat().st_mtime_ns for file in weights), default=None),
        "scheduler": type(sampler.pipe.scheduler).__name__,
        "scheduler_config": {key: config[key] for key in sorted(config) if key[0] != "_"},
        "steps": options.steps,
        "prompts": sampler.options.get("prompt"),
        "seed": options.seed,
    }
