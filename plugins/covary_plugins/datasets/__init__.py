"""Data sets with fixed training, tuning and test rows."""
