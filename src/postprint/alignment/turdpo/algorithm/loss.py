"""The loss of TUR-DPO."""

from torch import Tensor
from torch.nn import functional

from postprint.core.errors import InputError


def turdpo_loss(
    logratio_chosen: Tensor,
    logratio_rejected: Tensor,
    offset: Tensor | float,
    weight: Tensor | float,
    beta: float,
) -> Tensor:
    """Return the mean of `-weight log sigmoid(beta (chosen - rejected) + offset)` over the pairs.

    With offset 0 and weight 1 this is DPO. The mean divides by the number of pairs, not by the
    sum of their weights.

    Args:
        logratio_chosen: `log pi - log pi_ref` of each chosen reply, shape `(pairs,)`.
        logratio_rejected: The same of each rejected reply.
        offset: `s gamma D r`, for each pair or for all.
        weight: `w`, for each pair or for all.
        beta: As in DPO.

    Examples:
        >>> import torch
        >>> round(turdpo_loss(torch.zeros(2), torch.zeros(2), 0.0, 1.0, beta=0.1).item(), 4)
        0.6931
    """
    # A column beside a vector would broadcast to a matrix, and give a wrong loss in silence.
    given = (logratio_chosen, logratio_rejected, offset, weight)
    shapes = [tuple(each.shape) for each in given if isinstance(each, Tensor) and each.ndim]
    if len(set(shapes)) > 1:
        raise InputError(f"turdpo_loss: expected one value a pair in each, found shapes {shapes}.")
    margin = beta * (logratio_chosen - logratio_rejected) + offset
    return -(weight * functional.logsigmoid(margin)).mean()
