"""Readers of binary file formats. Each is registered under its suffix."""
