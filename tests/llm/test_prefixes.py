from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from postprint.llm.local import LocalModel, SharedPrefix
from postprint.llm.messages import Request


def tiny(model_type, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 99}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model(model_type, initializer_range=0.5, **sizes, **heads, **options)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3"])
def test_a_shared_start_changes_no_reply_and_is_read_once(model_type):
    model = tiny(model_type)
    local = object.__new__(LocalModel)
    vars(local).update(_model=model, _prefix=SharedPrefix(model), _ends=[], _context=999)
    local._tokenizer = SimpleNamespace(decode=str)
    local._decode = lambda read, written, is_opened: written
    start, read = torch.randint(3, 99, [80]).tolist(), []
    model.get_input_embeddings().register_forward_hook(lambda _, x, y: read.append(x[0].numel()))
    batches = [
        [[*start, 5], [*start, 6, 7, 8, 9]],
        [[*start[:70], 4, 4], [*start[:70], 3]],
        [[*start, 1, 2]],
    ]
    for number, prompts in enumerate(batches):
        read.clear()
        replies = local._run([Request([], 0, 1, 6, 0, None, 6, False)] * len(prompts), prompts)
        assert sum(read) < (25 if number else 100)
        for prompt, reply in zip(prompts, replies, strict=True):
            alone = list(prompt)
            for _ in range(6):
                alone.append(int(model(torch.tensor([alone])).logits[0, -1].argmax()))
            assert reply == alone[len(prompt) :]


def test_a_sliding_window_is_left_alone():
    model = tiny("qwen2", use_sliding_window=True, sliding_window=8, max_window_layers=0)
    with torch.inference_mode():
        assert SharedPrefix(model).read([list(range(90))] * 2) == (0, None)


def test_so_are_a_cache_of_the_models_choosing_and_positions_that_depend_on_length():
    static = tiny("llama")
    static.generation_config.cache_implementation = "static"
    stretched = tiny("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    with torch.inference_mode():
        for model in (static, stretched):
            assert SharedPrefix(model).read([list(range(90))] * 2) == (0, None)
