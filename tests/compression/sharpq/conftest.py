import pytest
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.second = nn.Conv2d(width, width, 3, padding=1, groups=2)

    def forward(self, x):
        y = self.second(self.first(x).relu_())
        y += x
        return y


def build_cnn(width=6, blocks=2, seed=0):
    torch.manual_seed(seed)
    stem = [nn.Conv2d(1, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    head = [nn.Flatten(), nn.Linear(width * 16, 5)]
    return nn.Sequential(*stem, *(Residual(width) for _ in range(blocks)), *head).eval()


def build_transformer(kind, **changes):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.2}
    if kind != "mamba":
        sizes |= {"num_attention_heads": 2}
    if kind in ("vit", "bert", "llama"):
        sizes |= {"intermediate_size": 24}
    name, extra = {
        "vit": ("ViTForImageClassification", {"image_size": 8, "patch_size": 4, "num_labels": 3}),
        "bert": ("BertForSequenceClassification", {"vocab_size": 20, "num_labels": 3}),
        "gpt2": ("GPT2LMHeadModel", {"vocab_size": 20, "n_positions": 16}),
        "llama": ("LlamaForCausalLM", {"vocab_size": 20, "num_key_value_heads": 1}),
        "mamba": ("MambaForCausalLM", {"vocab_size": 20, "state_size": 2, "time_step_rank": 4}),
    }[kind]
    model_class = getattr(transformers, name)
    return model_class(model_class.config_class(**sizes | extra | changes)).eval()


@pytest.fixture(scope="session")
def make_cnn():
    return build_cnn


@pytest.fixture(scope="session")
def make_transformer():
    return build_transformer


@pytest.fixture
def cnn():
    return build_cnn()


@pytest.fixture
def pictures():
    return torch.randn(72, 1, 4, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def tokens():
    generator = torch.Generator().manual_seed(2)
    lengths = torch.randint(3, 8, (36, 1), generator=generator)
    return {
        "input_ids": torch.randint(20, (36, 7), generator=generator),
        "attention_mask": (torch.arange(7) < lengths).long(),
    }
