"""Learn a module's rounding offsets, step sizes and bias corrections by gradient descent."""

import contextlib
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .losses import Objective, Problem
from .quantizers import ActivationQuantizer, CoinFlips
from .tracing.blocks import standing_in
from .tracing.layers import Layer, joined, quantized_layers
from .tracing.outputs import first_float

_OFFSET_RATE, _STEP_RATE, _BIAS_RATE = 0.02, 0.005, 0.001
_STEPS_PER_REFRESH = 16
_MEAN_ROWS = 2048
# Below these, setting up the kernel costs more than it saves.
_LEAST_WEIGHTS = 2**16
_LEAST_ROWS = 256


class Learner:
    """The trainable form of a quantized module, which itself is unchanged until `commit`.

    Tensors are swapped in by name for each call. That also reaches code which reads a layer's
    weight without calling the layer, as Mamba does.
    """

    def __init__(self, module: nn.Module, original: nn.Module, frozen: set[int]) -> None:
        self._module = module
        self._means: dict[Layer, tuple[Tensor, Tensor]] = {}
        layers = [each for each in quantized_layers(module) if id(each.weight) not in frozen]
        self._forwards = faster_forwards(layers)
        self._matrices = {layer: unrounded(layer, original) for layer in layers}
        self._offsets = {layer: _zeros(matrix) for layer, matrix in self._matrices.items()}
        self._activations = {
            name: each
            for name, each in module.named_modules()
            if isinstance(each, ActivationQuantizer)
        }
        self._steps = {joined(each.name, "quantizer.step"): each.quantizer.step for each in layers}
        self._steps |= {joined(name, "step"): each.step for name, each in self._activations.items()}
        self._log_factors = {name: _zeros(step) for name, step in self._steps.items()}
        self._biases = {
            joined(layer.name, "bias"): bias.detach().clone().requires_grad_()
            for layer in layers
            if isinstance(bias := layer.module.bias, Tensor) and id(bias) not in frozen
        }

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return what there is to learn, with its rates."""
        return [
            {"params": list(tensors.values()), "lr": rate}
            for tensors, rate in (
                (self._offsets, _OFFSET_RATE),
                (self._log_factors, _STEP_RATE),
                (self._biases, _BIAS_RATE),
            )
            if tensors
        ]

    def tensors(self) -> dict[str, Tensor]:
        """Return the module's tensors as they now stand, by name."""
        found = {name: step * self._log_factors[name].exp() for name, step in self._steps.items()}
        found |= self._biases
        for layer, matrix in self._matrices.items():
            grid = layer.quantizer.grid._replace(step=found[joined(layer.name, "quantizer.step")])
            rounded = grid.with_offsets(matrix, self._offsets[layer])
            found[joined(layer.name, "weight")] = layer.as_weight(rounded)
            if layer in self._means:
                mean, exact = self._means[layer]
                name = joined(layer.name, "bias")
                found[name] = found[name] + exact - _times(rounded, mean)
        return found

    def center(self, inputs: Any, mask: Tensor | None) -> None:
        """From now on, have each bias cancel what rounding the weights does to the mean input.

        Inputs that follow a ReLU have a large mean. Without this, every offset that flips shifts
        a whole channel, and most steps go on undoing that.
        """
        generator = torch.Generator().manual_seed(0)

        def record(layer: Layer, _: object, args: Any, __: object) -> None:
            if args and len(rows := layer.sample_rows(args[0], _MEAN_ROWS, mask, generator)):
                mean = layer.by_group(rows).mean(1)[..., None]
                self._means[layer] = mean, _times(self._matrices[layer], mean)

        with contextlib.ExitStack() as hooks:
            for layer in self._matrices:
                if joined(layer.name, "bias") in self._biases:
                    hooks.enter_context(layer.module.register_forward_hook(partial(record, layer)))
            self.run({}, inputs)

    def run(self, tensors: dict[str, Tensor], inputs: Any) -> Any:
        """Call the module on `(args, kwargs)`, with these tensors."""
        with standing_in(self._module, self._forwards):
            return torch.func.functional_call(self._module, tensors, *inputs, tie_weights=False)

    def drop(self, coins: CoinFlips | None) -> None:
        """Leave a random half of each activation in float, or stop doing so."""
        for quantizer in self._activations.values():
            quantizer.dropping = coins

    @torch.no_grad()
    def limit_offsets(self) -> None:
        """Keep each weight within one step of its nearest."""
        for offsets in self._offsets.values():
            offsets.clamp_(-1, 1)

    @torch.no_grad()
    def commit(self) -> bool:
        """Write what was learned into the module, unless some of it is not finite."""
        tensors, state = self.tensors(), self._module.state_dict()
        if not all(each.isfinite().all() for each in tensors.values()):
            return False
        for name, value in tensors.items():
            state[name].copy_(value)
        return True


def unrounded(layer: Layer, original: nn.Module) -> Tensor:
    """Return a quantized layer's rectified matrix, from the float module that holds its twin."""
    twin = Layer(layer.name, original.get_submodule(layer.name))
    return layer.rescaled(twin.matrix(), layer.quantizer.divisor)


def learn(
    problem: Problem,
    objective: Objective,
    *,
    steps: int,
    drop: bool,
    seed: int,
    advance: Callable[[float], object],
) -> bool:
    """Fit a module to its targets. Return `False` if it diverged, and so was left as it was.

    Args:
        problem: The module and its data.
        objective: The loss.
        steps: Updates, each from `problem.step_size` samples.
        drop: As in QDrop, take half of all inputs and activations from the float model.
        seed: Fixes the order of the batches, and what is dropped.
        advance: Told of each step, as a share of all.
    """
    learner = Learner(problem.module, problem.original, problem.frozen)
    learner.center(problem.inputs[0].take(), problem.batches[0].mask)
    groups = learner.parameter_groups()
    if not groups:
        return True
    optimizer = torch.optim.Adam(groups, eps=1e-12, fused=True)
    rates = [group["lr"] for group in groups]
    refreshes = min(objective.refreshes, max(1, steps // _STEPS_PER_REFRESH))
    refresh_at = {part * steps // refreshes for part in range(refreshes)}
    coins = CoinFlips(seed) if drop else None
    draws = _draw_batches([len(batch) for batch in problem.batches], problem.step_size, seed)

    for step, indices in enumerate(itertools.islice(draws, steps)):
        if step in refresh_at:
            learner.drop(None)
            _refresh(objective, learner, problem)
        learner.drop(coins)
        for index in indices:
            output = learner.run(learner.tensors(), _mixed_inputs(problem, index, coins))
            error = problem.error(index, output)
            if error.requires_grad:
                torch.autograd.backward(error, objective.slope(index, error.detach()))
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.step()
        optimizer.zero_grad()
        learner.limit_offsets()
        advance(1 / steps)
    learner.drop(None)
    return learner.commit()


def _refresh(objective: Objective, learner: Learner, problem: Problem) -> None:
    with torch.no_grad():
        tensors = {name: each.detach() for name, each in learner.tensors().items()}
    objective.refresh(lambda index: learner.run(tensors, problem.inputs[index].take()))


def _draw_batches(sizes: list[int], step_size: int, seed: int) -> Iterator[list[int]]:
    """Yield the batches of each step, going through all before any comes again."""
    generator, wanted = random.Random(seed), min(step_size, sum(sizes))
    chosen: list[int] = []
    while True:
        for index in generator.sample(range(len(sizes)), len(sizes)):
            chosen.append(index)
            if sum(sizes[each] for each in chosen) >= wanted:
                yield chosen
                chosen = []


def _mixed_inputs(problem: Problem, index: int, coins: CoinFlips | None) -> Any:
    inputs = problem.inputs[index].take()
    if coins is None or (main := first_float(inputs)) is None:
        return inputs
    exact = first_float(problem.float_inputs[index].take())
    if exact is None or exact.shape != main.shape:
        return inputs
    mixed = exact.lerp_(main, coins.like(main))
    return pytree.tree_map(lambda each: mixed if each is main else each, inputs)


def _times(matrix: Tensor, mean: Tensor) -> Tensor:
    """Return a layer's outputs for one input of shape `(groups, columns, 1)`."""
    return (matrix.view(len(mean), -1, matrix.shape[1]) @ mean).flatten()


def _zeros(like: Tensor) -> Tensor:
    return torch.zeros(like.shape, device=like.device, requires_grad=True)


def faster_forwards(layers: Iterable[Layer]) -> dict[str, Callable[..., Tensor]]:
    """Return a stand-in for the `forward` of each large plain `nn.Linear` on a CPU, by name.

    torch gives a linear layer to its BLAS, and a convolution to oneDNN. On AMD processors the
    second is nearly twice as fast, and a linear layer is a convolution with a kernel of one.
    """
    if not _is_faster():
        return {}
    return {
        layer.name: partial(_as_convolution, module)
        for layer in layers
        if type(module := layer.module) is nn.Linear and "forward" not in vars(module)
        if module.weight.is_cpu and module.weight.numel() >= _LEAST_WEIGHTS
    }


def _is_faster() -> bool:
    """The gain is from AVX-512, which the BLAS uses only on Intel's processors."""
    has_onednn: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return has_onednn and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _as_convolution(module: nn.Linear, input: Tensor) -> Tensor:
    if input.numel() < _LEAST_ROWS * module.in_features:
        return nn.functional.linear(input, module.weight, module.bias)
    picture = input.reshape(1, -1, 1, module.in_features).permute(0, 3, 1, 2)
    # Dilating a kernel of one changes nothing, but keeps torch from going back to its BLAS.
    output = nn.functional.conv2d(picture, module.weight[..., None, None], module.bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)
