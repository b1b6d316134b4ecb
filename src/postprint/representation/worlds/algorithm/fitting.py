"""The training step, shared by pretraining and fine-tuning."""

import contextlib
from collections.abc import Iterator

import torch

from postprint.representation.worlds.algorithm.networks import Decoder, Small
from postprint.representation.worlds.algorithm.tokenization import Rows
from postprint.representation.worlds.options import Schedule

CLIP = 1.0


class Fitter:
    """Clipped AdamW on a network whose weights it makes views of one vector.

    Clipping and the update are then one call each, not one for each weight.
    """

    def __init__(self, network: Decoder, schedule: Schedule, steps: int) -> None:
        self.network, self.schedule, self.steps, self.done = network, schedule, steps, 0
        self._weights = list(network.parameters())
        self._vector = torch.nn.utils.parameters_to_vector(self._weights).detach()
        torch.nn.utils.vector_to_parameters(self._vector, self._weights)
        self._vector.grad = self._gradient = torch.zeros_like(self._vector)
        self.optimizer = torch.optim.AdamW(
            [self._vector], betas=schedule.betas, weight_decay=schedule.weight_decay, fused=True
        )

    def differentiate(self, batch: Rows) -> torch.Tensor:
        """Find a batch's clipped gradient, and return its loss."""
        loss = self.network.loss(batch)
        gradients = torch.autograd.grad(loss, self._weights)
        torch.cat([each.reshape(-1) for each in gradients], out=self._gradient)
        self._gradient *= (CLIP / (self._gradient.dot(self._gradient).sqrt() + 1e-6)).clamp(max=1)
        return loss.detach()

    def step(self, batch: Rows) -> torch.Tensor:
        """Learn from a batch, and return its loss."""
        loss = self.differentiate(batch)
        self.optimizer.param_groups[0]["lr"] = self.schedule.rate(self.done, self.steps)
        self.optimizer.step()
        self.done += 1
        return loss


@contextlib.contextmanager
def own_threads(network: Decoder) -> Iterator[None]:
    """Run a small network on one thread: more only wait, and would change the last digits."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if isinstance(network, Small) else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
