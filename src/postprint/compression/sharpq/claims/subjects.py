"""What the claims quantize: three small models trained here, and a pretrained ResNet-18."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

from postprint.core.cache import cache_folder
from postprint.core.files import write_output
from postprint.core.images import Pixels
from postprint.datasets.pictures import load_pictures
from postprint.models import hub
from postprint.models.modes import seeded
from ..files.examples import train

_EPOCHS = {"resnet": 3, "vit": 4, "mamba": 3}
_HEAD_PICTURES = 2000
_RESNET_18 = "timm/resnet18.a1_in1k"
# From timm's names to those of transformers.
_RENAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers",
    r"\.conv(\d)": lambda match: f".layer.{int(match[1]) - 1}.convolution",
    r"\.bn(\d)": lambda match: f".layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


class Subject(NamedTuple):
    """A trained model, the pictures to draw calibration data from, and test pictures."""

    model: nn.Module
    pool: Tensor
    test: tuple[Tensor, Tensor]


class MambaClassifier(nn.Module):
    """transformers' Mamba on a sequence of 7 by 7 patches."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, 32, 7, stride=7)
        self.positions = nn.Parameter(0.02 * torch.randn(16, 32))
        sizes: dict[str, Any] = {"hidden_size": 32, "state_size": 4, "num_hidden_layers": 3}
        configuration = transformers.MambaConfig(vocab_size=2, use_cache=False, **sizes)
        self.backbone = transformers.MambaModel(configuration)
        self.head = nn.Linear(32, 10)

    def forward(self, pictures: Tensor) -> Any:
        """Return the logits."""
        tokens = self.patches(pictures).flatten(2).mT + self.positions
        with hub.quiet_transformers():  # it advises installing GPU kernels
            return self.head(self.backbone(inputs_embeds=tokens).last_hidden_state.mean(1))


def build(architecture: str) -> nn.Module:
    """Return a small untrained classifier of 28 by 28 gray pictures."""
    if architecture == "mamba":
        return MambaClassifier()
    sizes: dict[str, Any] = {"num_channels": 1, "num_labels": 10}
    if architecture == "resnet":
        sizes |= {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [2, 2]}
        basic = transformers.ResNetConfig(layer_type="basic", **sizes)
        return transformers.ResNetForImageClassification(basic)
    sizes |= {"hidden_size": 48, "intermediate_size": 96, "image_size": 28, "patch_size": 7}
    configuration = transformers.ViTConfig(num_hidden_layers=4, num_attention_heads=3, **sizes)
    return transformers.ViTForImageClassification(configuration)


@functools.lru_cache(maxsize=1)
def load_subject(architecture: str, seed: int) -> Subject:
    """Return `resnet`, `vit`, `mamba` or `resnet18`, which is trained once and then cached."""
    if architecture == "resnet18":
        return _pretrained_subject()
    data = load_pictures("fashion_mnist")
    pool, test = (_standardized(x, [0.286], [0.353]) for x in (data.x_train, data.x_test))
    with seeded(seed):
        model, epochs = build(architecture), _EPOCHS[architecture]
        fit = functools.partial(train, model, pool, torch.from_numpy(data.y_train), epochs=epochs)
        _fit_once(model, f"{architecture}-{epochs}-{seed}", fit)
    return Subject(model.eval(), pool, (test, torch.from_numpy(data.y_test)))


def _pretrained_subject() -> Subject:
    data = load_pictures("cifar10", train=_HEAD_PICTURES + 2000, test=500)
    pictures, test = (
        nn.functional.interpolate(
            _standardized(each, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), 64, mode="bilinear"
        )
        for each in (data.x_train, data.x_test)
    )
    sizes: dict[str, Any] = {
        "hidden_sizes": [64, 128, 256, 512],
        "depths": [2] * 4,
        "num_labels": 10,
    }
    configuration = transformers.ResNetConfig(layer_type="basic", **sizes)
    model = transformers.ResNetForImageClassification(configuration).eval()
    weights = safetensors.torch.load_file(hub.download_file(_RESNET_18, "model.safetensors"))
    model.resnet.load_state_dict(
        {_renamed(name): value for name, value in weights.items() if not name.startswith("fc.")}
    )

    @torch.no_grad()
    def fit_head() -> None:
        from sklearn.linear_model import LogisticRegression

        batches = pictures[:_HEAD_PICTURES].split(100)
        features = torch.cat([model.resnet(each).pooler_output.flatten(1) for each in batches])
        head = LogisticRegression(C=0.1, max_iter=1000)
        head.fit(features.numpy(), data.y_train[:_HEAD_PICTURES])
        fitted = {"1.weight": torch.tensor(head.coef_), "1.bias": torch.tensor(head.intercept_)}
        model.classifier.load_state_dict(fitted)

    _fit_once(model.classifier, f"resnet18-head-{_HEAD_PICTURES}", fit_head)
    return Subject(model, pictures[_HEAD_PICTURES:], (test, torch.from_numpy(data.y_test)))


def _fit_once(module: nn.Module, name: str, fit: Callable[[], object]) -> None:
    path = cache_folder("sharpq", f"{name}.safetensors")
    try:
        module.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, RuntimeError, safetensors.SafetensorError):
        fit()
        write_output(path, safetensors.torch.save(module.state_dict()))


def _standardized(pixels: Pixels, mean: list[float], deviation: list[float]) -> Tensor:
    values = (torch.tensor(pixels) / 255 - torch.tensor(mean)) / torch.tensor(deviation)
    return values.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name
