"""The demo's files: generated pairs with some labels flipped, and a tiny untrained model."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import random
import tempfile
from collections.abc import Iterable
from pathlib import Path

from transformers import GPT2Tokenizer, LlamaConfig, LlamaForCausalLM

from postprint.alignment.preferences import as_preferences
from postprint.core.files import move_outputs
from postprint.core.tables import write_table
from postprint.datasets.word_problems import make_word_problems
from postprint.models.hub import quiet_transformers
from postprint.models.modes import seeded

FLIPPED = 0.15


def write_example(folder: Path, seed: int) -> list[Path]:
    """Write and return the training pairs, clean held-out pairs, and the model's folder."""
    problems, generator = make_word_problems(60, seed=seed), random.Random(seed)
    files = []
    for name, part, share in (("pairs", problems[:45], FLIPPED), ("held_out", problems[45:], 0)):
        pairs = as_preferences(part, name=name).pairs
        flips = [generator.random() < share for _ in pairs]
        replies = [
            (pair.rejected, pair.chosen) if flip else (pair.chosen, pair.rejected)
            for pair, flip in zip(pairs, flips, strict=True)
        ]
        chosen, rejected = zip(*replies, strict=True)
        prompts = [pair.prompt for pair in pairs]
        columns = {"prompt": prompts, "chosen": chosen, "rejected": rejected, "flipped": flips}
        files.append(write_table(folder / f"{name}.jsonl", columns))
    texts = [text for row in problems for text in (row["prompt"], *row["candidates"])]
    return [*files, write_tiny_model(folder / "tiny-model", texts, seed)]


def write_tiny_model(folder: Path, texts: Iterable[str], seed: int) -> Path:
    """Write a random two-layer Llama, with a small tokenizer fitted to the texts."""
    with quiet_transformers(), seeded(seed), tempfile.TemporaryDirectory() as scratch:
        tokenizer = GPT2Tokenizer().train_new_from_iterator(texts, 1024, show_progress=False)
        shape = LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
        )
        LlamaForCausalLM(shape).save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        move_outputs(Path(scratch).iterdir(), folder)
    return folder
