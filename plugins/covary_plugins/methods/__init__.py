"""Named methods: presets of encoders, objective and optimizer."""
