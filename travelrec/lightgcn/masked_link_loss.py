"""The loss of the `fast` recipe for metadata-first embeddings: a sampled softmax on randomly masked links."""

from dataclasses import replace

import torch
from scipy import sparse
from torch import Tensor

from travelrec.lightgcn.softmax_loss import SampledSoftmaxLoss, SoftmaxConfig
from travelrec.lightgcn.sparse import MaskableMatrix


class MaskedLinkLoss(SampledSoftmaxLoss):
    """A sampled softmax in which each step masks a random subset of the links, and predicts only that subset.

    Without masking, propagation would leak the target into the user's embedding. Unmasked links are divided by
    1 - `MASK_RATE`, so Â is normalized only once. Negatives are sampled in proportion to 1 + degree, which is
    equivalent to adding log(1 + degree) to each logit: the embeddings learn only what popularity does not explain.
    """

    MATRIX_CLASS = MaskableMatrix
    MASK_RATE = 0.6
    HISTORY_EXPONENT = 0.0
    MAX_TEMPERATURE = 0.24
    init_std = 0.2

    def __init__(
        self,
        links: sparse.csr_array,
        blocks: list[slice],
        trip_degree: Tensor,
        epoch_count: int,
        config: SoftmaxConfig,
        generator: torch.Generator,
    ) -> None:
        super().__init__(links, blocks, trip_degree, epoch_count, config, generator)
        self._sampling_weights = trip_degree + 1
        self._total_weight *= self.MASK_RATE

    @classmethod
    def adapt_config(cls, base_config: SoftmaxConfig) -> SoftmaxConfig:
        """Return `base_config` with this loss's temperature, no annealing and no norm penalty."""
        temperature = min(cls.MAX_TEMPERATURE, 1.2 * base_config.temperature)
        return replace(base_config, temperature=temperature, annealing_factor=1, norm_penalty=0)

    def resample_mask(self, adjacency_blocks: list[MaskableMatrix]) -> None:
        """Sample the next step's mask and apply it to `adjacency_blocks`, whose entries are ordered as the links."""
        for (rows, link_weights), block in zip(self._blocks, adjacency_blocks, strict=True):
            assert isinstance(link_weights, MaskableMatrix)
            samples = torch.rand(len(block), generator=self._generator, device=self._trip_degree.device)
            is_masked = (samples < self.MASK_RATE).float()
            block.scale_entries((1 - is_masked) / (1 - self.MASK_RATE))
            link_weights.scale_entries(is_masked)
            self._user_weights[rows] = link_weights @ torch.ones_like(self._trip_degree)
