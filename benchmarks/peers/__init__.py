"""cca-zoo's side of each job. These modules import only where the extra `bench` is installed."""
