"""The papers' experiments. Each is a TOML file and a `covary.Experiment` subclass."""
