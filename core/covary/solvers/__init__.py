"""The closed-form head: whitening, the solvers and hyperparameter selection."""
