"""AdamW for the ranker, with a separate learning rate and weight decay for the tower."""

from torch.nn.utils import clip_grad_norm_

from travelrec.errors import BadInputError
from travelrec.lightgcn.adam import AdamW
from travelrec.training.torch_ranker import TorchRanker

LEARNING_RATE, TOWER_LEARNING_RATE = 2e-2, 8e-3
WEIGHT_DECAY = 0.05
TOWER_DECAY_EPOCHS = 0.35  # At the peak learning rate, the tower's weights decay to 1/e in this many epochs.
MAX_GRADIENT_NORM = 2


class RankerOptimizer:
    """AdamW with gradient clipping, over two parameter groups: the tower and the base network."""

    def __init__(self, ranker: TorchRanker, steps_per_epoch: float) -> None:
        self._parameters = list(ranker.parameters.values())
        tower_names = [name for name in ranker.parameters if name.startswith(("tower/", "items/"))]
        tower_decay = 1 / (TOWER_DECAY_EPOCHS * steps_per_epoch * TOWER_LEARNING_RATE)
        self._tower_optimizer = AdamW([ranker.parameters[name] for name in tower_names], weight_decay=tower_decay)
        base_parameters = [parameter for name, parameter in ranker.parameters.items() if name not in tower_names]
        self._base_optimizer = AdamW(base_parameters, weight_decay=WEIGHT_DECAY)

    def step(self, learning_rate_factor: float) -> None:
        """Clip the gradients and update the parameters, with the learning rates scaled by `learning_rate_factor`."""
        gradient_norm = clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        if not gradient_norm.isfinite():
            raise BadInputError(
                f"The ranker's gradient norm must be finite, got {float(gradient_norm)}. The saved model is unchanged."
            )
        self._tower_optimizer.step(learning_rate_factor * TOWER_LEARNING_RATE)
        self._base_optimizer.step(learning_rate_factor * LEARNING_RATE)
