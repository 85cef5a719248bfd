"""Collective operations across the processes of a distributed fit."""
