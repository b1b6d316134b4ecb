"""The network as a torch module, over the same flow solver as the estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from postprint.core import extras
from postprint.core.arrays import Floats
from postprint.core.checks import check_count
from postprint.core.errors import InputError, check_choice
from ..algorithm.diagnostics import MOST_COLUMNS
from ..algorithm.flows import FlowSolver
from ..algorithm.forms import Form
from ..algorithm.network import Network
from ..algorithm.observations import Observations
from ..algorithm.standardized import MOST_DENSE_COLUMNS, Samples
from ..algorithm.structures import initial_network
from ..algorithm.surrogate import Surrogate, Target
from ..options import FitOptions, Graph

extras.require("torch", "FlowNetwork")

import torch  # noqa: E402

_SMALLEST_CAPACITY = 1e-30  # in place of 0, whose logarithm would turn weight decay into NaN


class FlowNetwork(torch.nn.Module):
    """A convex function of its input, from shape `(..., n_features)` to `(...)`.

    Gradients reach the parameters and the input, so the module can follow other layers. Flows are
    solved on the CPU in float64, wherever the tensors live. There are no second derivatives.

    Args:
        n_features: The number of inputs.
        structure: One of `FlowNetRegressor`'s convex ones. Only `general` trains its supply map.
        hidden: The sizes of the hidden layers.
        parallel_arcs: Arcs each way between a terminal and the root.

    Examples:
        >>> module = FlowNetwork(3)
        >>> module(torch.zeros(5, 3)).shape
        torch.Size([5])
    """

    log_cost: torch.nn.Parameter
    log_capacity: torch.nn.Parameter
    offset: torch.nn.Parameter
    slope: torch.nn.Parameter
    intercept: torch.nn.Parameter
    matrix: torch.Tensor
    origin: torch.Tensor
    spread: torch.Tensor
    units: torch.Tensor  # the target's center and scale, the resolution, -1 for a gain, 1 for a log

    def __init__(
        self,
        n_features: int,
        structure: Graph = "general",
        hidden: Sequence[int] = (8,),
        *,
        parallel_arcs: int = 4,
    ) -> None:
        super().__init__()
        most = MOST_COLUMNS if structure in ("separable", "coupled") else MOST_DENSE_COLUMNS
        check_count("n_features", n_features, most=most)
        check_choice("structure", structure, get_args(Graph))
        FitOptions(hidden=hidden, parallel_arcs=parallel_arcs)  # checks them
        self.n_features, self.structure = n_features, structure
        self.hidden, self.parallel_arcs = tuple(hidden), parallel_arcs
        # Until `initialize` is called, inputs and output are taken to be standard already.
        z = _generator().normal(size=(256, n_features))
        self._start_from(z, (z**2).mean(axis=1), np.zeros(n_features, dtype=bool))

    def initialize(self, X: ArrayLike, y: ArrayLike) -> "FlowNetwork":
        """Take the scales and a good start from data. torch's seed decides the random part."""
        rows = Observations.of(
            *(_to_numpy(v) if isinstance(v, torch.Tensor) else v for v in (X, y))
        )
        if len(rows.names) != self.n_features:
            raise InputError(
                f"X has {len(rows.names)} columns, but the module has {self.n_features}."
            )
        self._start_from(rows.x, rows.observed, (rows.x == np.rint(rows.x)).all(axis=0))
        return self

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the value of each row, in the dtype of `x` if that is floating."""
        if x.shape[-1:] != (self.n_features,):
            raise InputError(f"expected shape (..., {self.n_features}), found {tuple(x.shape)}.")
        inputs = list(x.reshape(-1, self.n_features).to(self.origin.dtype).T)
        for index, values in self._ranked().items():
            inputs[index] = (
                ((inputs[index][:, None] - values[:-1]) / values.diff()).clamp(0, 1).sum(1)
            )
        z = (torch.stack(inputs, dim=1) - self.origin) / self.spread
        supply = z @ self.matrix.T + self.offset
        flow = _FlowValue.apply(supply, self.log_cost.exp(), self.log_capacity.exp(), self._solver)  # type: ignore[no-untyped-call]
        center, scale, _, sign, log = self.units
        value: torch.Tensor = sign * (center + scale * (flow + z @ self.slope + self.intercept))
        value = value.exp() if log else value
        return value.reshape(x.shape[:-1]).to(x.dtype if x.is_floating_point() else value.dtype)

    def extra_repr(self) -> str:
        """Describe the module in `print(model)`."""
        return f"{self.n_features}, structure={self.structure!r}, hidden={self.hidden}"

    @classmethod
    def _from_surrogate(
        cls, surrogate: Surrogate, hidden: Sequence[int], parallel_arcs: int
    ) -> "FlowNetwork":
        if surrogate.columns.categories:
            raise InputError("to_torch: a module takes numbers only. Leave the text columns out.")
        if surrogate.parts:
            raise InputError(
                "to_torch: a module is one convex network, and this model has tables or dips. Fit "
                'again with `structure="general"`.'
            )
        if surrogate.columns.levels:
            raise InputError(
                "to_torch: a module has no levels. Replace those columns by their ranks, and fit "
                "again without `levels`."
            )
        with torch.random.fork_rng(devices=[]):
            size = len(surrogate.columns.names)
            module = cls(size, surrogate.structure, hidden, parallel_arcs=parallel_arcs)
        module._parameters.clear()  # a constant column leaves the graph smaller than a new one
        module._buffers.clear()
        target, form = surrogate.target, surrogate.form
        module._hold(surrogate.network, replace(target, log=target.log or form.log))
        for index, values in form.ranked.items():
            module.register_buffer(f"ranked_{index}", torch.tensor(values))
        return module

    def _estimator_parameters(self, rows: Observations) -> dict[str, Any]:
        fractional = np.flatnonzero((rows.x != np.rint(rows.x)).any(axis=0)).tolist()
        return {
            "structure": self.structure,
            "hidden": self.hidden,
            "parallel_arcs": self.parallel_arcs,
            "maximize": bool(self.units[3] < 0),
            "continuous": tuple(fractional),
            "log_target": bool(self.units[4]),
        }

    def _ranked(self) -> dict[int, torch.Tensor]:
        """The values of each column that the estimator chose to see by rank."""
        found = ((name.partition("ranked_")[2], values) for name, values in self.named_buffers())
        return {int(index): values for index, values in found if index}

    def _trained(self) -> tuple[Network, Form, Graph]:
        center, scale, resolution = self.units[:3].tolist()
        network = Network(
            tail=self._tail,
            head=self._head,
            cost=np.exp(_to_numpy(self.log_cost)),
            capacity=_with_slack(np.exp(_to_numpy(self.log_capacity)), len(self._tail)),
            matrix=_to_numpy(self.matrix),
            offset=_to_numpy(self.offset),
            slope=_to_numpy(self.slope),
            intercept=self.intercept.item(),
            origin=_to_numpy(self.origin),
            spread=_to_numpy(self.spread),
            center=center,
            scale=scale,
            resolution=resolution,
        )
        try:
            network.validate()
        except ValueError as error:
            raise InputError(f"module: {error}. Train it at a lower learning rate.") from None
        ranked = {index: _to_numpy(values) for index, values in self._ranked().items()}
        return network, Form(ranked), self.structure

    def _start_from(self, x: Floats, y: Floats, whole: Any) -> None:
        samples = Samples.standardize(x, y, np.ones(len(y)), whole=whole)
        network = initial_network(
            self.structure,
            samples,
            hidden=self.hidden,
            parallel_arcs=self.parallel_arcs,
            rng=_generator(),
        )
        self._hold(network, Target("cost"))

    def _hold(self, network: Network, target: Target) -> None:
        """Take a network's values, in place if possible, so that an optimizer keeps its hold."""
        self._tail, self._head, self._solver = network.tail, network.head, network.solver()
        capacity = np.maximum(network.capacity[np.isfinite(network.capacity)], _SMALLEST_CAPACITY)
        trained = {
            "log_cost": np.log(network.cost),
            "log_capacity": np.log(capacity),
            "offset": network.offset,
            "slope": network.slope,
            "intercept": np.array(network.intercept),
        }
        units = np.array(
            [network.center, network.scale, network.resolution, target.sign, target.log]
        )
        fixed = {"origin": network.origin, "spread": network.spread, "units": units}
        (trained if self.structure == "general" else fixed)["matrix"] = network.matrix
        for name, array in (trained | fixed).items():
            if hasattr(self, name):
                getattr(self, name).data = torch.tensor(array).to(getattr(self, name))
            elif name in trained:
                self.register_parameter(name, torch.nn.Parameter(torch.tensor(array)))
            else:
                self.register_buffer(name, torch.tensor(array))


class _FlowValue(torch.autograd.Function):
    """The least cost of each row's flow. The optimum itself gives all three gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        supply: torch.Tensor,
        cost: torch.Tensor,
        capacity: torch.Tensor,
        solver: FlowSolver,
    ) -> torch.Tensor:
        supplies, costs, bounded = _to_numpy(supply), _to_numpy(cost), _to_numpy(capacity)
        if not all(np.isfinite(array).all() for array in (supplies, costs, bounded)):
            raise InputError("an input or a parameter is NaN or infinite. Check the learning rate.")
        flows = solver.solve(costs, _with_slack(bounded, len(costs)), supplies)
        ctx.solved = solver, costs, flows, len(bounded)
        return supply.new_tensor(flows.value)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, pull: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        solver, costs, flows, bounded = ctx.solved
        weights = _to_numpy(pull)
        savings = solver.capacity_gradient(costs, flows, weights)[:bounded]
        gradients = (weights[:, None] * flows.potential, weights @ flows.flow, savings)
        return (*(pull.new_tensor(gradient) for gradient in gradients), None)


def _to_numpy(tensor: torch.Tensor) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy(), order="C")


def _with_slack(bounded: Floats, arcs: int) -> Floats:
    return np.append(bounded, np.full(arcs - len(bounded), np.inf))


def _generator() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, ())))
