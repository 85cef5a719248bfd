"""Devices, memory limits, optional dependencies and exception types."""
