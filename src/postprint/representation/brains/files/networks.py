"""Open whatever names a model, and tell whether it has changed."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from postprint.core import user_code
from postprint.core.errors import InputError
from postprint.core.files import read_input
from postprint.core.images import Pixels
from postprint.core.serialization import hash_of
from postprint.models import hub
from postprint.models.modes import seeded
from .inputs import hash_file

Preprocess = Callable[[Pixels], Any]

# What a trainer saves beside the weights, and no forward pass reads.
_TRAINING_STATE = ("optimizer", "scheduler", "rng_state", ".")


@dataclass(frozen=True)
class Network:
    """A model, with what turns a picture or a caption into its input.

    Attributes:
        name: What errors call it.
        module: The part that reads the stimuli.
        modality: `vision` or `language`.
        prepare: From a picture to a tensor, or from a caption to its tokens.
        has_hidden_states: Whether it is a `transformers` model, which names its own layers.
    """

    name: str
    module: Any
    modality: str
    prepare: Callable[[Any], Any]
    has_hidden_states: bool


def open_network(
    model: Any,
    *,
    revision: str,
    modality: str | None,
    preprocess: Preprocess | None,
    untrained: bool,
    seed: int,
) -> Network:
    """Return the network of a module, a `file.py:name`, a folder or a name on the hub."""
    name = type(model).__name__ if isinstance(model, nn.Module) else str(model)
    if user_code.names_python_file(name):
        model, own = _build(name, revision, seed)
        preprocess = preprocess or own
    if isinstance(model, nn.Module) and not _is_transformers(model):
        if modality == "language":
            raise InputError(
                f"{name}: a plain torch module can only read pictures. "
                "For text, give a transformers model, or save its features as an .npz file."
            )
        module = _reset(model, name, seed) if untrained else model
        return Network(name, module, "vision", preprocess or _as_tensor, has_hidden_states=False)

    import transformers

    if isinstance(model, nn.Module):
        loaded: Any = model
        source, branch = loaded.name_or_path, revision or "main"
        name = source or name
    else:
        source, branch = _locate(name, revision)
        loaded = None if untrained else hub.load_model(source, device="cpu", revision=branch)
    if untrained:
        load = hub.load_pretrained
        config = loaded.config if loaded else load(transformers.AutoConfig, source, revision=branch)
        with seeded(seed), hub.quiet_transformers():
            loaded = transformers.AutoModel.from_config(config, dtype=torch.float32)
    module, modality = _choose_tower(loaded, modality, name)
    if not source and (modality == "language" or not preprocess):
        raise InputError(
            f"{name}: was not loaded from anywhere, so its preprocessing is unknown. Save it with "
            "its tokenizer or processor and name the folder, or give preprocess for pictures."
        )
    if modality == "language":
        return Network(name, module, modality, _tokenizing(source, branch, module), True)
    return Network(name, module, modality, preprocess or _processing(source, branch), True)


def fingerprint(model: str, revision: str, seed: int) -> str:
    """Return a hash of a model's code and weights, or the commit that the hub has for it."""
    if user_code.names_python_file(model):
        module, _ = _build(model, revision, seed)
        file, _, function = model.rpartition(":")
        layers = f"{function}{[type(x) for x in module.children()]}"
        return hash_of(read_input(Path(file).expanduser()), layers, _weights(module))
    source, branch = (model, "") if names_features(model) else _locate(model, revision)
    path = Path(source).expanduser()
    if branch and not path.exists():
        # The hub's cache keeps each file in a folder named after its commit.
        return f"{model}@{hub.download_file(model, 'config.json', revision=branch).parent.name}"
    files = [path]
    if path.is_dir():
        files = [x for x in sorted(path.iterdir()) if x.is_file() and x.stat().st_size]
        files = [x for x in files if not x.name.startswith(_TRAINING_STATE)]
    return hash_of(file.name.encode() + bytes.fromhex(hash_file(file)) for file in files)


def _weights(module: nn.Module) -> Iterator[Any]:
    for name, value in module.state_dict().items():
        if isinstance(value, torch.Tensor):
            yield f"{name}{value.shape}"
            yield value.cpu().contiguous().flatten().view(torch.uint8).numpy()


def names_features(model: object) -> bool:
    """Return whether a model is given as a file of its features."""
    return isinstance(model, str | Path) and str(model).lower().endswith(".npz")


def _locate(name: str, revision: str) -> tuple[str, str]:
    """Return what to load, and the hub's revision. `transformers` would ignore a folder's."""
    folder = Path(name).expanduser()
    if not (revision and folder.is_dir()):
        return name, revision or "main"
    if not (folder / revision).is_dir():
        raise InputError(
            f'{name}: has no sub-folder "{revision}". A folder\'s revision is the sub-folder '
            "that holds that checkpoint."
        )
    return str(folder / revision), "main"


def _build(spec: str, revision: str, seed: int) -> tuple[nn.Module, Preprocess | None]:
    factory = user_code.load_function(spec)
    arguments = [revision] if revision else []
    try:
        inspect.signature(factory).bind(*arguments)
    except TypeError as error:
        raise InputError(
            f"{spec}: cannot be called ({error}). Its one argument is the revision, if any."
        ) from None
    with user_code.blaming(spec), seeded(seed):
        built = factory(*arguments)
    module, preprocess = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{spec}: returned {type(module).__name__}. Return a torch module, or a pair of that "
            "and a function from a picture to its tensor."
        )
    return module, preprocess


def _is_transformers(module: nn.Module) -> bool:
    return hasattr(module, "main_input_name") and hasattr(module, "config")


def _choose_tower(model: Any, modality: str | None, name: str) -> tuple[Any, str]:
    """Return the part of a model that reads one modality. CLIP and its kin have two."""
    towers = {}
    if hasattr(model, "vision_model") and hasattr(model, "text_model"):
        towers = {"vision": model.vision_model, "language": model.text_model}
    elif model.main_input_name == "pixel_values":
        towers = {"vision": model}
    elif model.main_input_name == "input_ids":
        towers = {"language": model.get_encoder() if model.config.is_encoder_decoder else model}
    chosen = modality or next(iter(towers), "")
    if chosen not in towers:
        raise InputError(
            f"{name}: is no {modality or 'vision or language'} model: it reads "
            f"{model.main_input_name}. Name another, or save its features as an .npz file."
        )
    return towers[chosen], chosen


def _reset(module: nn.Module, name: str, seed: int) -> nn.Module:
    """Return a copy with the weights that its layers start from."""
    fresh = copy.deepcopy(module).cpu()
    with seeded(seed):
        for place, layer in fresh.named_modules():
            reset = getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None))
            if reset:
                reset()
            elif list(layer.parameters(recurse=False)):
                raise InputError(
                    f'{name}: the module "{place}" has no reset_parameters, so it would stay '
                    "trained. Build an untrained model yourself, and give that."
                )
    return fresh


def _as_tensor(pixels: Pixels) -> torch.Tensor:
    return torch.tensor(pixels).permute(2, 0, 1) / 255


def _processing(source: str, revision: str) -> Preprocess:
    from PIL import Image

    processor = hub.load_image_processor(source, revision=revision)
    return lambda pixels: processor(Image.fromarray(pixels), return_tensors="pt").pixel_values[0]


def _tokenizing(source: str, revision: str, module: Any) -> Callable[[str], list[int]]:
    tokenizer = hub.load_tokenizer(source, revision=revision)
    positions = getattr(module.config, "max_position_embeddings", None) or 512
    limit = min(512, positions, tokenizer.model_max_length)
    return lambda text: list(tokenizer.encode(text, truncation=True, max_length=limit))
