"""The file container of models and checkpoints: safetensors with a JSON header."""
