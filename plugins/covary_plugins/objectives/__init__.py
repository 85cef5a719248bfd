"""Objectives: the mathematics of each loss."""
