"""The bundled observers of training."""
