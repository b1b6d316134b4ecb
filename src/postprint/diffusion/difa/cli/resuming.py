"""A command's sampler, and the finished work that lets an interrupted command resume."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import postprint
from postprint.core.cache import cache_folder
from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, warn
from postprint.core.files import check_output_folder
from postprint.core.images import write_image
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.runs import open_run
from postprint.core.serialization import digest
from postprint.diffusion.difa.algorithm.guidance import Settings
from postprint.diffusion.difa.algorithm.wrapping import warn_of_heun
from postprint.diffusion.difa.api.sampling import Sampler, picture_seeds
from postprint.diffusion.difa.cli.flags import SamplingFlags
from postprint.diffusion.difa.files.pipelines import load_pipeline
from postprint.diffusion.difa.files.prompts import choose_prompts


def make_sampler(flags: SamplingFlags) -> Sampler:
    """Read the prompts and load the model."""
    prompt = choose_prompts(flags.prompt, flags.prompts)
    pipe = load_pipeline(flags.model, flags.scheduler, flags.device)
    return Sampler(
        pipe, flags.steps, flags.batch_size, {} if prompt is None else {"prompt": prompt}
    )


@contextlib.contextmanager
def resumable_sampler(flags: SamplingFlags) -> Iterator[Sampler]:
    """Yield a sampler that keeps its batches in the cache until the block succeeds."""
    sampler = make_sampler(flags)
    settings = {**_settings(flags, sampler), "version": postprint.__version__}
    name = digest(settings)
    with contextlib.ExitStack() as stack:
        try:
            folder = cache_folder("difa", name)
            run = stack.enter_context(open_run(folder, kind="difa.batches", settings=settings))
            sampler.store = run / "batches"
        except InputError as error:  # a read-only cache, or the same model in another command
            warn("no_checkpoint", f"This run cannot resume if it is interrupted. {error}")
        yield sampler
        for path in sampler.stored:  # the rest belong to other commands, which may yet resume
            with contextlib.suppress(OSError):
                path.unlink()


def write_samples(
    flags: SamplingFlags, out: Path, n: int, strength: float
) -> tuple[Sampler, list[Path]]:
    """Write numbered pictures, going on from those that the same settings have left there."""
    Settings(strength)
    check_count("-n", n, most=MAX_ITEMS)
    is_new = not (check_output_folder(out) / "run.json").exists()
    if is_new and any(out.glob("*.png")):
        refuse_unless_forced(out, "already holds other pictures", what="folder")
    sampler = make_sampler(flags)
    if strength:
        warn_of_heun(sampler.pipe.scheduler)
    files = [out / f"{index:05d}.png" for index in range(n)]
    settings = {**_settings(flags, sampler), "strength": strength}
    with open_run(out, kind="difa.samples", settings=settings):
        for file in files if is_new else ():  # forced: they must not pass for this run's
            file.unlink(missing_ok=True)
        # One is always drawn, which counts the network's calls.
        done = next((index for index, file in enumerate(files) if not file.exists()), n - 1)
        batches = sampler.draw(picture_seeds(flags.seed, n), [strength], skip=done)
        pictures = (picture for batch in batches for picture in batch[0])
        for picture, file in zip(pictures, files[done:], strict=True):
            if not file.exists():  # the same picture, unless someone has retouched it
                write_image(file, picture)
    return sampler, files


def _settings(flags: SamplingFlags, sampler: Sampler) -> dict[str, Any]:
    """Return all that a picture depends on, besides its number and the strength."""
    folder = Path(flags.model).expanduser()
    is_local = (folder / "model_index.json").is_file()
    weights = [*folder.rglob("*.safetensors"), *folder.rglob("*.bin")] if is_local else []
    config = sampler.pipe.scheduler.config
    return {
        "model": flags.model,
        "weights_saved": max((file.stat().st_mtime_ns for file in weights), default=None),
        "scheduler": type(sampler.pipe.scheduler).__name__,
        "scheduler_config": {key: config[key] for key in sorted(config) if key[0] != "_"},
        "steps": flags.steps,
        "prompts": sampler.options.get("prompt"),
        "seed": flags.seed,
    }
