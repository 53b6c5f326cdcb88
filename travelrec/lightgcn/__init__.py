"""LightGCN in torch: the trainer, and the same model as a PyG module. Serving does not import this package."""
