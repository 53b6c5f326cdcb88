"""AdamW on torch's functional API. `torch.optim.Optimizer` would import torch's compiler, which takes seconds."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    """A fused AdamW optimizer that takes the learning rate at each step."""

    def __init__(
        self, parameters: list[Tensor], betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 0
    ) -> None:
        self._betas, self._weight_decay = betas, weight_decay
        self._state = [
            (parameter, torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(()))
            for parameter in parameters
        ]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update each parameter that has a `grad` at `learning_rate`, and reset its `grad` to None."""
        for parameter, first_moment, second_moment, step_count in self._state:
            if parameter.grad is not None:
                adamw(
                    [parameter], [parameter.grad], [first_moment], [second_moment], [], [step_count],
                    fused=True, amsgrad=False, maximize=False, eps=1e-8,
                    lr=learning_rate, beta1=self._betas[0], beta2=self._betas[1], weight_decay=self._weight_decay,
                )  # fmt: skip
                parameter.grad = None
