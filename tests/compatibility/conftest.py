collect_ignore = ["examples"]  # --doctest-modules would import, and so run, each script
