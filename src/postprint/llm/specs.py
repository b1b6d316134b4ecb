"""From a spec such as `openai/qwen3` to its model."""

from postprint.core import extras
from postprint.core.cache import cache_folder
from postprint.core.checks import MAX_WORKERS, check_count
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.llm.model import ChatModel


def connect(
    spec: str,
    *,
    max_calls: int | None = None,
    cache: bool | PathLike = True,
    concurrency: int = 4,
    deadline: float = 600.0,
    device: str = "auto",
) -> ChatModel:
    """Return a chat model. A local one is loaded now; a server hears nothing until the first call.

    Args:
        spec: `hf/<name or folder>` runs a model here. `openai/<model>` asks the server at
            `OPENAI_BASE_URL`, or OpenAI if that is unset, with the key in `OPENAI_API_KEY`.
        max_calls: The most attempts to make, retries included.
        cache: The folder for replies. `True` is `llm` in the user's cache; `False` keeps none.
        concurrency: Requests in flight at once, or the size of a local batch.
        deadline: The seconds that a server gets for one reply, over all its attempts.
        device: Where a local model runs, as `--device`.

    Raises:
        InputError: `spec`, the address or the folder is wrong.
        UnavailableError: An extra, the key or the model is missing.
    """
    provider, _, name = spec.strip().partition("/")
    if provider not in ("hf", "openai") or not name or not spec.strip().isprintable():
        raise InputError(
            f'unknown model "{spec}". Write hf/NAME_OR_FOLDER for a local model, or openai/MODEL '
            "for the server at OPENAI_BASE_URL."
        )
    check_count("concurrency", concurrency, most=MAX_WORKERS)
    if not 0 < deadline < 1e6:
        raise InputError(f"deadline: expected seconds above 0 and below 1e6, found {deadline}.")
    folder = cache_folder("llm") if cache is True else cache or None
    extras.require(provider, f'The model "{spec}"')
    if provider == "hf":
        from postprint.llm.local import LocalModel

        return LocalModel(
            name, cache=folder, max_calls=max_calls, batch_size=concurrency, device=device
        )
    from postprint.llm.server import ServerModel

    return ServerModel(
        name, cache=folder, max_calls=max_calls, concurrency=concurrency, deadline=deadline
    )
