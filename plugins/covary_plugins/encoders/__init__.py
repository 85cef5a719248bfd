"""Encoders: maps from a view's rows to codes."""
