"""Metrics, scores, progress, the learning curve, W&B and TensorBoard."""
