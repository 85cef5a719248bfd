"""From a fit to a finding: cross-validation, tests and intervals."""
