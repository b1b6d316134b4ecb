"""Train fresh networks on a set, attack them, and say how accurate they stay."""

import dataclasses
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from postprint import __version__
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output, check_output_folder, together
from postprint.core.serialization import digest
from postprint.models.devices import choose_device
from ..algorithm.attacks import warn_of_few_classes
from ..algorithm.evaluation import accuracy, attack_networks
from ..algorithm.labeled_images import LabeledImages, label_images
from ..algorithm.networks import Builder, ModelFunction
from ..display import draw_set
from ..files import sources, storage
from ..options import (
    DEFAULT_ATTACKS,
    DEFAULT_EPS,
    AttackProtocol,
    Training,
    default_training_steps,
    parse_attacks,
)
from .distilled_set import DistilledSet, as_labeled


def evaluate(
    train_set: DistilledSet | tuple[Any, Any],
    test_images: Any,
    test_labels: Any,
    *,
    attacks: str | Iterable[str] = DEFAULT_ATTACKS,
    eps: float | None = None,
    seeds: int = 3,
    adversarial_training: bool = False,
    model_fn: ModelFunction | None = None,
    save_model: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """Train fresh networks on a set by its recipe, and attack them on real images.

    An image counts as robust only if it is classified correctly both clean and attacked. The same
    call resumes after an interrupt, unless it has a `model_fn`.

    Args:
        train_set: What `distill` returned, or any `(images, labels)`.
        test_images: Images that the set was not made from, in a form that `distill` takes.
        test_labels: Their labels, as `distill` was given them. They are matched by name.
        attacks: Any of `fgsm`, `pgd`, `cw`, `vmi`, `jitter` and `autoattack`; or `all`.
        eps: The most that an attack may move a pixel, on the scale from 0 to 1. By default the
            one that the set was distilled for, or else 2/255.
        seeds: How many networks to train.
        adversarial_training: Train on PGD's attacks of the set. This is another protocol, whose
            figures compare only with each other.
        model_fn: Returns a new network to use in place of the ConvNet, as in `distill`.
        save_model: A folder for the trained networks, which `load_model` reads.
        seed: Fixes the first weights, the batches and the attacks' random starts.
        device: Where to train and attack.

    Returns:
        The JSON object of `postprint c2r evaluate`. `clean`, `worst_case` and each entry of
        `robust` hold an accuracy from 0 to 1 as `value`, with its 95% `interval`.
    """
    if isinstance(train_set, DistilledSet):
        images, recipe = as_labeled(train_set), train_set.recipe
    elif isinstance(train_set, tuple | list) and len(train_set) == 2:
        images = label_images(*train_set, places=("train_set's images", "train_set's labels"))
        recipe = _default_recipe(images)
    else:
        raise InputError(
            f"train_set: expected a DistilledSet or (images, labels), found "
            f"{type(train_set).__name__}. Open a saved set with DistilledSet.load."
        )
    images.check_trainable("train_set")
    protocol = AttackProtocol(parse_attacks(attacks), eps, seeds, adversarial_training, seed)
    given = label_images(test_images, test_labels, places=("test_images", "test_labels"))
    test = _choose_test_images(sources.Source(given, None), images, recipe, "test_images")
    return score_set(images, recipe, test, protocol, choose_device(device), model_fn, save_model)


def evaluate_files(
    train_set: Path,
    data: Path,
    protocol: AttackProtocol,
    *,
    most_test_images: int | None,
    save_model: Path | None,
    plot: Path | None,
    device: str,
) -> dict[str, Any]:
    """Return what `evaluate` does, for a set and test images that are files or folders."""
    for source in (train_set, data):
        sources.check_apart(source, [plot])
    hardware, (images, recipe) = choose_device(device), sources.read_set(train_set)
    images.check_trainable(str(train_set))
    recipe = recipe or _default_recipe(images)
    test = _choose_test_images(sources.read_test_source(data, images), images, recipe, str(data))
    test = test.sample(most_test_images, protocol.seed)
    report = score_set(images, recipe, test, protocol, hardware, save_model=save_model)
    if plot:
        report["files"].append(draw_set(images, plot))
    return report


def _default_recipe(images: LabeledImages) -> dict[str, Any]:
    training = Training(steps=default_training_steps(len(images.rows)))
    return {"training": dataclasses.asdict(training)}


def _choose_test_images(
    source: sources.Source, images: LabeledImages, recipe: Mapping[str, Any], place: str
) -> LabeledImages:
    """Return the test split; or the held-out tenth, if the set came from these images; or all."""
    (whole, test), held_out = source, recipe.get("held_out")
    if test is None and held_out and held_out.get("data") == whole.fingerprint():
        test = whole.hold_out(held_out["seed"])[1]
        warn(
            "held_out_only",
            f"{place}: the set was distilled from these images, so only the {len(test.rows):,} "
            "that were held out are scored.",
        )
    test = sources.conform(test or whole, images, place)
    sources.warn_of_overlap(test, images, place)
    return test


def score_set(
    images: LabeledImages,
    recipe: Mapping[str, Any],
    test: LabeledImages,
    protocol: AttackProtocol,
    device: torch.device,
    model_fn: ModelFunction | None = None,
    save_model: PathLike | None = None,
    checkpoints: Checkpoints | None = None,
) -> dict[str, Any]:
    """Return what `evaluate` does, for checked input. `checkpoints`, if given, are not cleared."""
    started, training = time.perf_counter(), Training(**recipe["training"])
    folder = None if save_model is None else check_output_folder(save_model)
    distillation = recipe.get("distillation", {})
    if protocol.eps is None:
        protocol = dataclasses.replace(protocol, eps=distillation.get("eps", DEFAULT_EPS))
    if distillation.get("own_network") and model_fn is None:
        warn(
            "other_network", "The set was distilled with a model_fn, but is scored on the ConvNet."
        )
    if "autoattack" in protocol.attacks:
        warn_of_few_classes(len(images.classes))
    builder = Builder(images.shape, len(images.classes), training.width, device, model_fn)
    inputs = images.fingerprint(), test.fingerprint(), training, protocol, device.type
    files = [folder / f"network-{x}.safetensors" for x in range(protocol.seeds)] if folder else []
    for file in files:
        check_output(file, kind=storage.MODEL_KIND)
    with Checkpoints() if checkpoints or model_fn else storage.open_checkpoints(*inputs) as own:
        store = (checkpoints or own).within(digest(__version__, inputs))
        networks, correct = attack_networks(images, test, builder, training, protocol, store)
        with together():
            for file, network in zip(files, networks, strict=False):
                storage.save_model(file, network, builder, images.classes)
    worst_case = np.all(list(correct.values()), axis=0)
    clean = correct.pop("clean")
    sizes = {len(rows) for rows in images.members}
    return {
        "method": distillation.get("method"),
        "ipc": sizes.pop() if len(sizes) == 1 else None,
        "eps": protocol.eps,
        "adversarial_training": protocol.adversarial_training,
        "clean": accuracy(clean),
        "robust": {name: accuracy(right) for name, right in correct.items()},
        "worst_case": accuracy(worst_case),
        "drop_rate": float(1 - worst_case.sum() / clean.sum()) if clean.any() else None,
        "baselines": {},
        "n_test": len(test.rows),
        "seeds": protocol.seeds,
        "seconds": time.perf_counter() - started,
        "files": files,
    }
