"""Evaluations: scores of codes on downstream tasks."""
