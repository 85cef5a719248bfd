"""Linear algebra on tensors. Nothing here depends on models."""
