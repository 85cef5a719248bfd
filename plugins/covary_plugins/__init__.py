"""covary's bundled plugins. They use only what a third party may use."""
