"""Training of a model from a dataset. This package imports torch."""

from travelrec.training.pipeline import train_model

__all__ = ["train_model"]
