"""What the claims quantize: three small models trained here, and a pretrained DINOv2."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

import functools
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
DINOV2 = "facebook/dinov2-small"
_HEAD_PICTURES, _POOL_PICTURES, _TEST_PICTURES, _SIDE = 1000, 1000, 1000, 84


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


class LinearProbe(nn.Module):
    """A pretrained encoder, and a linear head on its class token and the mean of its patches."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(2 * encoder.config.hidden_size, 10)

    def features(self, pictures: Tensor) -> Tensor:
        """Return what the head reads."""
        tokens = self.encoder(pictures).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    def forward(self, pictures: Tensor) -> Any:
        """Return the logits."""
        return self.head(self.features(pictures))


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
    """Return `resnet`, `vit`, `mamba` or `dinov2`, which is trained once and then cached."""
    if architecture == "dinov2":
        return _pretrained_subject()
    data = load_pictures("fashion_mnist")
    pool, test = (_standardized(x, [0.286], [0.353]) for x in (data.x_train, data.x_test))
    with seeded(seed):
        model, epochs = build(architecture), _EPOCHS[architecture]
        fit = functools.partial(train, model, pool, torch.from_numpy(data.y_train), epochs=epochs)
        _fit_once(model, f"{architecture}-{epochs}-{seed}", fit)
    return Subject(model.eval(), pool, (test, torch.from_numpy(data.y_test)))


def _pretrained_subject() -> Subject:
    data = load_pictures("cifar10", train=_HEAD_PICTURES + _POOL_PICTURES, test=_TEST_PICTURES)
    mean, deviation = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    pictures, test = (
        nn.functional.interpolate(_standardized(each, mean, deviation), _SIDE, mode="bicubic")
        for each in (data.x_train, data.x_test)
    )
    encoder = hub.load_model(DINOV2, device="cpu").requires_grad_(False)
    # The model would otherwise resize its table of positions in every pass.
    embeddings, tokens = encoder.embeddings, 1 + (_SIDE // encoder.config.patch_size) ** 2
    shaped = torch.empty(1, tokens, encoder.config.hidden_size)
    positions = embeddings.interpolate_pos_encoding(shaped, _SIDE, _SIDE)
    embeddings.position_embeddings = nn.Parameter(positions, requires_grad=False)
    model = LinearProbe(encoder).eval()

    def fit_head() -> None:
        from sklearn.linear_model import LogisticRegression

        features = torch.cat([model.features(x) for x in pictures[:_HEAD_PICTURES].split(50)])
        head = LogisticRegression(C=0.01, max_iter=1000)
        head.fit(features.numpy(), data.y_train[:_HEAD_PICTURES])
        fitted = {"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)}
        model.head.load_state_dict(fitted)

    _fit_once(model.head, f"dinov2-head-{_HEAD_PICTURES}-{_SIDE}", fit_head)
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
