"""The optimization problem, chunked gradients, the epoch loop and callbacks."""
