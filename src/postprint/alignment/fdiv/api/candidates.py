"""Fresh candidates from a chat model, for the policy to choose among."""

from postprint.alignment.fdiv.algorithm.pool import MOST_CANDIDATES, Prompt, Row, as_row
from postprint.core.checks import check_count, check_seed
from postprint.core.errors import UnavailableError, listing, warn
from postprint.llm import ChatModel, connect


def draw_candidates(
    prompt: Prompt,
    model: str | ChatModel,
    count: int,
    temperature: float,
    max_new_tokens: int,
    seed: int,
    device: str,
) -> Row:
    """Return a prompt with independent samples of a model, less the empty and refused ones."""
    count, seed = check_count("n", count, most=MOST_CANDIDATES), check_seed(seed)
    prompt = as_row({"prompt": prompt, "candidates": []}, "PROMPT").prompt
    if isinstance(model, str):
        model = connect(model, cache=False, concurrency=min(count, 8), device=device)
    replies = model.complete(
        [prompt] * count,
        temperature=temperature,
        max_tokens=max_new_tokens,
        sample=seed * MOST_CANDIDATES,
    )
    # Leaving out the cut-off ones would favor short replies, whatever the reward says.
    kept = [x for x in replies if x.text.strip() and x.finish_reason in ("stop", "length")]
    if not kept:
        reasons = listing(sorted({"empty" if x.complete else x.finish_reason for x in replies}))
        raise UnavailableError(
            f"{model.name}: it gave no reply ({reasons}). Try another prompt, or another model."
        )
    if cut := sum(not each.complete for each in kept):
        warn(
            "replies_cut_off",
            f"{cut} of {len(kept)} candidates were cut off at {max_new_tokens:,} tokens. "
            "Raise --max-new-tokens.",
        )
    return Row(prompt, [each.text for each in kept], model.name)
