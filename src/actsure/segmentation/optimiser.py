"""Adam for a network's parameters, optionally with Muon for the weights of its residual layers.

The classes of ``torch.optim`` import torch's compiler, which takes 1.6 s and 160 MB in each worker
process. Their functional form does not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from actsure.nn.layers import ResidualLayers

_MUON_MOMENTUM = 0.9
_MUON_LEARNING_RATE_FACTOR = 2.0
# The coefficients of x, x**3 and x**5 in each iteration. Each is the minimax approximation of 1 on
# the previous one's range plus 1%. Together they move 0.008 to 1 into 0.65 to 1.35.
_NEWTON_SCHULZ_COEFFICIENTS = (
    (8.0966, -23.2481, 16.8506),
    (3.7142, -2.7238, 0.5202),
    (2.8253, -2.0740, 0.4494),
)


def orthogonalise(batches: Sequence[Tensor]) -> list[Tensor]:
    """Set the singular values of each matrix to about 1. ``batches`` are (matrix, row, column).

    The Newton-Schulz iteration runs on the Gram matrices, which have one shape for all batches.
    """
    gram = torch.cat([torch.bmm(batch.mT, batch) for batch in batches])
    # An upper bound on the largest squared singular value. Dividing by the trace first avoids
    # an underflow in the norm.
    trace = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None].clamp_min(1e-24)
    norm = torch.linalg.matrix_norm(gram.div_(trace), keepdim=True).clamp_min(1e-3)
    gram, squared_norm = gram.div_(norm), trace * norm
    transform = factor = None
    for linear, cubic, quintic in _NEWTON_SCHULZ_COEFFICIENTS:
        if factor is not None:
            gram = torch.bmm(torch.bmm(factor, gram), factor)
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        transform = factor if transform is None else torch.bmm(transform, factor)
    assert transform is not None
    transforms = (transform * squared_norm.rsqrt()).split([batch.shape[0] for batch in batches])
    return [torch.bmm(*pair) for pair in zip(batches, transforms, strict=True)]


class Optimiser:
    """Updates ``network``, which must be on its final device, without synchronising with it.

    Parameters
    ----------
    is_decoupled
        Whether weight decay is applied as in AdamW, and not added to the gradient.
    uses_muon
        Whether residual layers take orthogonalised momentum steps.
    """

    def __init__(
        self, network: nn.Module, weight_decay: float, *, is_decoupled: bool, uses_muon: bool
    ) -> None:
        self._weight_decay, self._is_decoupled = weight_decay, is_decoupled
        self._matrix_shapes = {
            weight: shape
            for module in network.modules()
            if uses_muon and isinstance(module, ResidualLayers)
            for weight, shape in module.get_matrix_shapes().items()
            if weight.requires_grad
        }
        self._adam_state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in network.parameters()
            if weight not in self._matrix_shapes
        }
        self._momenta = [torch.zeros_like(weight) for weight in self._matrix_shapes]

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        """Apply the gradients, and clear them."""
        weights = [weight for weight in self._adam_state if weight.grad is not None]
        means, mean_squares, step_counts = (
            [self._adam_state[weight][index] for weight in weights] for index in range(3)
        )
        adam(
            list(weights),
            list(map(_pop_gradient, weights)),
            means,
            mean_squares,
            [],
            step_counts,
            fused=True,
            decoupled_weight_decay=self._is_decoupled,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        if self._matrix_shapes:
            self._step_muon(learning_rate)

    def _step_muon(self, learning_rate: Tensor) -> None:
        directions = []
        for (weight, shape), momentum in zip(
            self._matrix_shapes.items(), self._momenta, strict=True
        ):
            gradient = _pop_gradient(weight)
            momentum.lerp_(gradient, 1 - _MUON_MOMENTUM)
            directions.append(gradient.lerp_(momentum, _MUON_MOMENTUM).view(shape))  # Nesterov.
        decay = 1 - learning_rate * self._weight_decay
        for weight, update in zip(self._matrix_shapes, orthogonalise(directions), strict=True):
            weight.mul_(decay).addcmul_(
                update.view_as(weight), learning_rate, value=-_MUON_LEARNING_RATE_FACTOR
            )

    def _list_state(self) -> list[Tensor]:
        return [tensor for state in self._adam_state.values() for tensor in state] + self._momenta

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": self._list_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for tensor, saved in zip(self._list_state(), state["tensors"], strict=True):
            tensor.copy_(saved)


def _pop_gradient(weight: Tensor) -> Tensor:
    """Return the gradient and clear it. One that no loss term reached is zero."""
    gradient, weight.grad = weight.grad, None
    return torch.zeros_like(weight) if gradient is None else gradient
