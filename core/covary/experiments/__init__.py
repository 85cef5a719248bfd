"""Evaluation on data sets, and experiments that are described by TOML files."""
