"""Sparse matrices with a fixed sparsity pattern, for fast products with dense tensors."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag


class SparseMatrix:
    """A CSR matrix whose `@` uses `embedding_bag`, which on a CPU is twice as fast as torch's CSR product."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self._columns = torch.as_tensor(matrix.indices, dtype=torch.int32, device=device)
        self._offsets = torch.as_tensor(matrix.indptr, dtype=torch.int32, device=device)
        self._values = torch.as_tensor(matrix.data, dtype=torch.float32, device=device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return embedding_bag(
            self._columns, dense, self._offsets, mode="sum", per_sample_weights=self._values, include_last_offset=True
        )


class TransposableMatrix(SparseMatrix):
    """A `SparseMatrix` that also stores its transpose, as `T`."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        super().__init__(matrix, device)
        self.T = SparseMatrix(matrix.T.tocsr(), device)


class MaskableMatrix(TransposableMatrix):
    """A `TransposableMatrix` whose entries can be rescaled at each step. Its length is the number of entries."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        super().__init__(matrix, device)
        self._unscaled_values = self._values
        entry_indices = sparse.csr_array(
            (np.arange(matrix.nnz, dtype=np.int32), matrix.indices, matrix.indptr), matrix.shape
        )
        self._transpose_permutation = torch.as_tensor(entry_indices.T.tocsr().data, device=device)

    def __len__(self) -> int:
        return len(self._values)

    def scale_entries(self, factors: Tensor | float) -> None:
        """Set the entries to their original values times `factors`, which is a scalar or in CSR order."""
        self._values = self._unscaled_values * factors
        self.T._values = self._values.index_select(0, self._transpose_permutation)
