"""Train fresh networks on a set, attack them, and say how accurate they stay."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from postprint.compression.c2r.algorithm.attacks import warn_of_few_classes
from postprint.compression.c2r.algorithm.checkpoints import Checkpoints, Tensors
from postprint.compression.c2r.algorithm.labeled import Labeled, label_images
from postprint.compression.c2r.algorithm.networks import Builder, ModelFunction, random_stream
from postprint.compression.c2r.algorithm.training import find_correct, train
from postprint.compression.c2r.files import storage
from postprint.compression.c2r.files.sources import conform
from postprint.compression.c2r.files.storage import DistilledSet
from postprint.compression.c2r.options import (
    ATTACKS,
    DEFAULT_ATTACKS,
    DEFAULT_EPS,
    Training,
    check_eps,
    choose_attacks,
    default_training_steps,
)
from postprint.core.arrays import Mask
from postprint.core.checks import MAX_REPEATS, check_count, check_seed
from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, check_output, check_output_folder, together
from postprint.core.progress import progress
from postprint.core.statistics import estimate_mean, estimate_proportion
from postprint.models.devices import choose_device


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a set is scored. `evaluate` describes the fields."""

    attacks: Sequence[str]
    eps: float
    seeds: int = 3
    adversarial_training: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_eps(self.eps)
        check_count("seeds", self.seeds, most=MAX_REPEATS)
        check_seed(self.seed)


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
    given: DistilledSet | Labeled
    if isinstance(train_set, DistilledSet):
        given = train_set
    elif isinstance(train_set, tuple | list) and len(train_set) == 2:
        given = label_images(*train_set, places=("train_set's images", "train_set's labels"))
    else:
        raise InputError(
            f"train_set: expected a DistilledSet or (images, labels), found "
            f"{type(train_set).__name__}. Open a saved set with DistilledSet.load."
        )
    images, recipe = with_recipe(given, "train_set")
    protocol = Protocol(
        attacks=choose_attacks(attacks),
        eps=choose_eps(eps, recipe),
        seeds=seeds,
        adversarial_training=adversarial_training,
        seed=seed,
    )
    test = label_images(test_images, test_labels, places=("test_images", "test_labels"))
    test = conform(test, images, "the test set")
    return score_set(images, recipe, test, protocol, choose_device(device), model_fn, save_model)


def with_recipe(given: DistilledSet | Labeled, place: str) -> tuple[Labeled, dict[str, Any]]:
    """Return a set's images and its recipe. Plain images get the default one."""
    if isinstance(given, DistilledSet):
        images, recipe = storage.as_labeled(given), given.recipe
    else:
        training = Training(steps=default_training_steps(len(given.rows)))
        images, recipe = given, {"training": dataclasses.asdict(training)}
    images.check_trainable(place)
    return images, recipe


def choose_eps(eps: float | None, recipe: Mapping[str, Any]) -> float:
    """Return the radius that was asked for, or else the set's own."""
    return recipe.get("distillation", {}).get("eps", DEFAULT_EPS) if eps is None else eps


def score_set(
    images: Labeled,
    recipe: Mapping[str, Any],
    test: Labeled,
    protocol: Protocol,
    device: torch.device,
    model_fn: ModelFunction | None = None,
    save_model: PathLike | None = None,
    checkpoints: Checkpoints | None = None,
) -> dict[str, Any]:
    """Return what `evaluate` does, for checked input. `checkpoints`, if given, are not cleared."""
    started, training = time.perf_counter(), Training(**recipe["training"])
    folder = None if save_model is None else check_output_folder(save_model)
    distillation = recipe.get("distillation", {})
    if distillation.get("own_network") and model_fn is None:
        warn(
            "other_network", "The set was distilled with a model_fn, but is scored on the ConvNet."
        )
    if "autoattack" in protocol.attacks:
        warn_of_few_classes(len(images.classes))
    builder = Builder(images.shape, len(images.classes), training.width, device, model_fn)
    inputs = images.fingerprint(), test.fingerprint(), training, protocol, device.type
    kept = checkpoints or (Checkpoints() if model_fn else Checkpoints.of(*inputs))
    files = [folder / f"network-{x}.safetensors" for x in range(protocol.seeds)] if folder else []
    for file in files:
        check_output(file, kind=storage.MODEL_KIND)
    correct = attack_networks(
        images, test, builder, training, protocol, kept.within(*inputs), files
    )
    if checkpoints is None:
        kept.clear()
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


def attack_networks(
    images: Labeled,
    test: Labeled,
    builder: Builder,
    training: Training,
    protocol: Protocol,
    checkpoints: Checkpoints,
    files: Sequence[Path] = (),
) -> dict[str, Mask]:
    """Return, for `clean` and each attack, what was right, shape `(networks, test images)`."""
    device, found, networks = builder.device, list[Tensors](), {}

    def run(model: torch.nn.Module, number: int, name: str) -> Tensors:
        # An attack's draws do not depend on which others run.
        with random_stream(device, protocol.seed, 4, number, ("clean", *ATTACKS).index(name)):
            return {name: find_correct(model, test, device, name, protocol.eps)}

    def fit(model: torch.nn.Module, generator: np.random.Generator) -> Tensors:
        eps = protocol.eps if protocol.adversarial_training else 0
        return train(model, images, training, generator, device, eps).state_dict()

    with progress("evaluating", protocol.seeds, unit="network") as advance:
        for number in range(protocol.seeds):
            with random_stream(device, protocol.seed, 3, number) as generator:
                model = builder.build()
                weights = checkpoints.keep(f"{number}", functools.partial(fit, model, generator))
            model.eval().load_state_dict(weights)
            if files:
                networks[files[number]] = model
            found.append({})
            for name in ("clean", *protocol.attacks):
                compute = functools.partial(run, model, number, name)
                found[-1] |= checkpoints.keep(f"{number}-{name}", compute)
            advance(1)
    with together():
        for path, model in networks.items():
            storage.save_model(path, model, builder, images.classes)
    return {name: np.stack([each[name].numpy() for each in found]) for name in found[0]}


def accuracy(right: Mask) -> dict[str, Any]:
    """Return the mean accuracy, with an interval for the choice of test images and of seeds.

    Wilson's margins for the images and Student's for the networks are added in quadrature.
    """
    networks, count = right.shape
    value, (_, high), _ = estimate_mean(right.mean(axis=1))
    spread = high - value if networks > 1 else 0
    center, (low, high), _ = estimate_proportion(round(value * count), count)
    low, high = value - math.hypot(center - low, spread), value + math.hypot(high - center, spread)
    return {"value": value, "interval": [max(low, 0.0), min(high, 1.0)]}
