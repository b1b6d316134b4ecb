"""The one place that loads a Hugging Face model or tokenizer, by its name or from a folder.

Code that comes with a model is never run. With `POSTPRINT_OFFLINE` set, nothing is downloaded.
"""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import errno
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from postprint.core import extras
from postprint.core.errors import InputError, PostprintError, UnavailableError
from postprint.core.files import PathLike
from postprint.models.devices import choose_device

if TYPE_CHECKING:
    import torch

_DENIED = (errno.EACCES, errno.EROFS, errno.ENOTDIR)
_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


def load_model(
    name: PathLike,
    *,
    architecture: str = "AutoModel",
    device: "str | torch.device" = "auto",
    revision: str = "main",
) -> Any:
    """Return a pretrained model, on its device and in evaluation mode.

    On the CPU the weights are float32, since most CPUs emulate half precision slowly.

    Args:
        name: A name on the Hugging Face hub, or a folder written by `save_pretrained`.
        architecture: The class in `transformers` that loads it, such as `AutoModelForCausalLM`.
        device: As `--device`.
        revision: A branch, tag or commit on the hub. A folder has none.

    Raises:
        InputError: The folder is missing or holds no such model, or the weights lack a part of
            the architecture, which would be left random.
        UnavailableError: The `hf` extra is missing, or the model cannot be downloaded.
    """
    extras.require("hf", f'Loading the model "{name}"')
    chosen = choose_device(device)
    dtype = "float32" if chosen.type == "cpu" else "auto"
    model, report = _load(
        architecture, name, dtype=dtype, output_loading_info=True, revision=revision
    )
    # Encoders are often saved without the pooler, which embeddings do not use. A classifier does.
    pools = architecture.endswith("ForSequenceClassification")
    if missing := sorted(key for key in report["missing_keys"] if pools or "pooler." not in key):
        raise InputError(
            f"{name}: it has no weights for {missing[0]}, which {type(model).__name__} needs. "
            "Name a model that was trained for this task."
        )
    return model.to(chosen).eval()


def load_tokenizer(name: PathLike, *, revision: str = "main") -> Any:
    """Return a model's tokenizer. The argument and the errors are those of `load_model`."""
    extras.require("hf", f'Loading the tokenizer of "{name}"')
    return _load("AutoTokenizer", name, revision=revision)


def load_image_processor(name: PathLike, *, revision: str = "main") -> Any:
    """Return what prepares a model's pictures. The argument and errors are as in `load_model`."""
    extras.require("hf", f'Loading the image processor of "{name}"')
    return _load("AutoImageProcessor", name, revision=revision)


def saved_architecture(name: PathLike) -> str:
    """Return the class that a model was saved from, with its head: `load_model`'s argument."""
    extras.require("hf", f'Loading the model "{name}"')
    return _class_name(_load("AutoConfig", name))


def weights_version(name: PathLike) -> str:
    """Return what changes when a model's weights do, so that no cache outlives them.

    Call it just after loading the model: the hub's cache then points at the commit that was loaded.
    """
    folder = Path(name).expanduser().resolve()
    if not folder.is_dir():
        from huggingface_hub import try_to_load_from_cache

        for file in ("config.json", "adapter_config.json"):
            if isinstance(path := try_to_load_from_cache(str(name), file), str):
                return Path(path).parent.name
        return f"unknown-{uuid.uuid4().hex}"  # which matches nothing that was saved
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return str([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def build_model(name: PathLike) -> Any:
    """Return a model of the class and shape that `name` was saved with, and random weights."""
    extras.require("hf", f'Building the model "{name}"')
    import transformers

    configuration = _load("AutoConfig", name)
    architecture = getattr(transformers, _class_name(configuration))
    with quiet_transformers():
        return getattr(architecture, "from_config", architecture)(configuration).eval()


def download_file(name: str, file: str, *, revision: str = "main") -> Path:
    """Return one file of a model on the hub, for weights that `transformers` cannot load."""
    extras.require("hf", f'Downloading "{name}"')
    from huggingface_hub import hf_hub_download

    offline = bool(os.environ.get("POSTPRINT_OFFLINE"))
    with quiet_transformers():
        try:
            return Path(hf_hub_download(name, file, revision=revision, local_files_only=offline))
        except Exception as error:  # each network layer has its own
            raise _explain(error, name, is_local=False, offline=offline) from error


def read_settings(name: PathLike, file: str) -> Any:
    """Return the JSON in a model's file, or `None` if the model has no such file.

    Raises:
        InputError: The file is damaged.
        UnavailableError: The hub cannot be asked whether there is one.
    """
    from huggingface_hub import try_to_load_from_cache

    folder = Path(name).expanduser()
    if folder.is_dir():
        path = folder / file
    elif (known := try_to_load_from_cache(str(name), file)) is not None:
        if not isinstance(known, str):  # the cache remembers that there is none
            return None
        path = Path(known)
    else:
        try:
            path = download_file(str(name), file)
        except PostprintError as error:
            if _is_not_found(error):
                return None
            raise
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError:
        raise InputError(f"{name}: its {file} is not JSON. Save or download it again.") from None


def load_pretrained(loader: Any, name: PathLike, **options: Any) -> Any:
    """Return `loader.from_pretrained(name)` for any Hugging Face class, such as a pipeline's.

    The argument and the errors are those of `load_model`.
    """
    folder = Path(name).expanduser()
    # Unlike pathlib, os.path says no to a name that is too long for a file.
    is_local = bool(str(name)) and os.path.isdir(folder)  # noqa: PTH112
    if os.path.isfile(folder):  # noqa: PTH113
        raise InputError(
            f"{name}: expected a model's folder, found a file. "
            "Give the whole folder that save_pretrained wrote."
        )
    if not is_local and not _HUB_NAME.fullmatch(str(name)):
        raise InputError(
            f'"{str(name)[:200]}": no such folder, and not a name on the Hugging Face hub. '
            "Give a folder written by save_pretrained, or a name of the form owner/model."
        )
    offline = bool(os.environ.get("POSTPRINT_OFFLINE"))
    with quiet_transformers():
        try:
            return loader.from_pretrained(
                str(folder if is_local else name),
                trust_remote_code=False,
                local_files_only=offline,
                **options,
            )
        except Exception as error:  # each file format and each network layer has its own
            raise _explain(error, name, is_local=is_local, offline=offline) from error


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the bars and advice of `transformers` and the hub inside the block."""
    from huggingface_hub.utils import logging as hub_logging
    from transformers.utils import logging

    with contextlib.ExitStack() as restore:
        for library in (logging, hub_logging):
            restore.callback(library.set_verbosity, library.get_verbosity())
            library.set_verbosity(library.ERROR)
        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            restore.callback(logging.enable_progress_bar)
        yield


def _is_not_found(error: BaseException | None) -> bool:
    """Return whether a 404 lies behind an error. A mirror's is reported as an outage."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return error is not None and (status == 404 or _is_not_found(error.__cause__))


def _class_name(configuration: Any) -> str:
    import transformers

    for name in configuration.architectures or ():
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return str(name)
    return "AutoModel"


def _load(loader: str, name: PathLike, **options: Any) -> Any:
    import transformers

    return load_pretrained(getattr(transformers, loader), name, **options)


def _explain(error: Exception, name: PathLike, *, is_local: bool, offline: bool) -> Exception:
    cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
    if "trust_remote_code" in str(error):
        return InputError(
            f"{name}: this model needs code of its own, which postprint never runs. "
            "Name a model that needs none."
        )
    is_denied = any(getattr(x, "errno", None) in _DENIED for x in (error, error.__cause__))
    if is_denied and not is_local:
        return UnavailableError(
            f"{name}: the Hugging Face cache cannot be used ({cause}).\n"
            "Set HF_HOME to a folder that you can write, or name a model's folder."
        )
    if is_local or isinstance(error, ValueError):
        return InputError(
            f"{name}: cannot be loaded ({cause}).\n"
            "Name a model of the right kind, or a whole folder written by save_pretrained."
        )
    if offline:
        return UnavailableError(
            f"{name}: not downloaded yet, and POSTPRINT_OFFLINE is set. Unset it, or name a folder."
        )
    return UnavailableError(
        f"{name}: could not be had from the Hugging Face hub ({cause}).\n"
        "Check the name and the connection, run `hf auth login` if the model is gated, "
        "or name a folder."
    )
