"""Encoder modules and encoded rows."""
