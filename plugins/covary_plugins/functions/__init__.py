"""Analysis functions, available as `covary.<name>`."""
