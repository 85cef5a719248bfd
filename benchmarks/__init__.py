"""Benchmarks of covary against cca-zoo. Run `python -m benchmarks --help` in the checkout."""
