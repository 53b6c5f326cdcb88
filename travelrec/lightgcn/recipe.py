"""The interface between the trainer and a loss.

Gradients are computed analytically, so that the working memory of a step is one block of users. Tests compare them
with the gradients from autograd.
"""

from typing import Protocol

from torch import Tensor


class TrainingRecipe(Protocol):
    """A loss, its gradient at the propagated embeddings, and its optimizer settings."""

    step_count: int
    init_std: float  # The standard deviation of the initial id embeddings.
    learning_rate: float
    user_learning_rate: float
    betas: tuple[float, float]
    weight_decay: float

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the multiplier of both learning rates at `step`."""

    def compute_gradient(self, users: Tensor, trips: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Overwrite `users` with ∂loss/∂users. Return this process's terms of the loss and of ∂loss/∂`trips`."""

    def add_penalty_gradient(self, users: Tensor, trips: Tensor) -> None:
        """Add the gradient of the regularization term to the `grad` of the layer-0 rows `users` and `trips`."""
