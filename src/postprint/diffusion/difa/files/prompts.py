"""What `--prompt` and `--prompts` ask for."""

from pathlib import Path

from postprint.core.decoding import read_text
from postprint.core.errors import InputError

_MAX_BYTES = 2**26


def choose_prompts(prompt: str | None, path: Path | None) -> list[str] | None:
    """Return the one prompt, or a file's lines that are not blank, or `None` with neither."""
    if path is None:
        return None if prompt is None else [prompt]
    if prompt is not None:
        raise InputError("--prompt and --prompts: both were given. Leave one out.")
    lines = read_text(path, limit=_MAX_BYTES).splitlines()
    if not (prompts := [" ".join(line.split()) for line in lines if line.strip()]):
        raise InputError(f"{path}: holds no prompts. Write one on each line.")
    return prompts
