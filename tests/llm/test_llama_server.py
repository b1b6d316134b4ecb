"""The client against llama.cpp's own server, with a real model, on loopback."""

import contextlib
import json
import math
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from postprint import PostprintWarning
from postprint.alignment.judges import Judge
from postprint.llm import connect
from postprint.llm.extraction import object_schema

MODEL, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 512

# `.ci/run` names the folder, and then a missing program fails instead of skipping.
FOLDER = os.environ.get("POSTPRINT_LLAMA_CPP")
pytestmark = [
    pytest.mark.skipif(
        not (FOLDER or (shutil.which("llama-server") and shutil.which("llama-quantize"))),
        reason="needs llama.cpp's llama-server and llama-quantize",
    ),
    pytest.mark.hub_model(MODEL),
]


def program(name):
    return str(Path(FOLDER, name)) if FOLDER else name


def convert(path):
    """Write the model as GGUF, since llama.cpp's package has no converter."""
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    folder = Path(hf_hub_download(MODEL, "config.json", local_files_only=True)).parent
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    for setter, name in {
        writer.add_block_count: "num_hidden_layers",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_layer_norm_rms_eps: "rms_norm_eps",
        writer.add_rope_freq_base: "rope_theta",
    }.items():
        setter(config[name])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(range(len(tokens)), gguf.TokenType.NORMAL)
    kinds |= {added["id"]: gguf.TokenType.CONTROL for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in kinds])
    writer.add_token_types(list(kinds.values()))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weights in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp keeps each rotary pair side by side
            weights = weights.unflatten(0, (-1, 2, half_head)).transpose(1, 2).flatten(0, 2)
        stored = weights.half() if weights.ndim > 1 else weights.float()
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def is_up(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success


@pytest.fixture
def llama(tmp_path, monkeypatch):
    whole, small = tmp_path / "f16.gguf", tmp_path / "q8.gguf"
    convert(whole)
    quantize = [program("llama-quantize"), whole, small, "Q8_0", "1"]
    subprocess.run(quantize, check=True, capture_output=True)
    whole.unlink()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -c {CONTEXT} -t 1 -np 1 --no-webui --offline"
    url, log = f"http://127.0.0.1:{port}", tmp_path / "log"
    with log.open("w") as output:
        command = [program("llama-server"), "-m", small, *flags.split()]
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        ends = time.monotonic() + 120
        while not is_up(url):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < ends, log.read_text()
            time.sleep(0.1)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        yield
    finally:
        process.kill()
        process.wait()
        small.unlink()


# One test, so that only one worker pays for the model.
def test_a_real_server(llama, cache):
    model = connect("openai/any", concurrency=1)
    question = ["What is the capital of France?"]
    [cut] = model.complete(question, max_tokens=2)
    assert (cut.finish_reason, cut.complete) == ("length", False)
    with pytest.warns(PostprintWarning, match="prompt_too_long"):
        [unread] = model.complete(["word " * CONTEXT])
    assert (unread.text, unread.finish_reason) == ("", "prompt_too_long")
    assert list(cache.rglob("*.json")) == []

    [finished] = model.complete(question)  # which asks for more tokens than the context has
    assert finished.complete
    assert "Paris" in finished.text

    schema = object_schema(legs={"type": "integer", "minimum": 1, "maximum": 9})
    [value] = model.complete_json(["How many legs has a dog?"], schema=schema, attempts=1)
    assert value["legs"] in range(1, 10)

    # Each of 25 pairs is asked in both orders, and no verdict may need a second try.
    judge, before = Judge(model, "Which is larger? 1: {first}, 2: {second}.", ""), model.calls
    shares = judge([""] * 25, [str(n) for n in range(25)], [str(n) for n in range(30, 55)])
    assert not any(map(math.isnan, shares))
    assert model.calls - before == 50

    # By now the server gives another `created` for the same weights.
    assert connect("openai/any").complete(question)[0].cached
