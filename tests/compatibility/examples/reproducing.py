from pathlib import Path

import covary

Path("mine.toml").write_text("""
title = "CCA on noisy digits"

[common]
data = { name = "noisy_digits", pairs_per_image = 1 }
evaluations = "neighbours"
select = "neighbours_accuracy"

[rows.Pixels]

[rows.CCA]
method = "cca"
sweep."options.n_components" = [5, 10]
search."options.ridge" = [0.1, 1]

[tables.accuracy]
title = "Accuracy (%) with 100 labels, by dimension"
rows = ["Pixels", "CCA"]
columns.neighbours_accuracy = "Accuracy"
percent = true
""")
scores = covary.reproduce("mine.toml")
assert list(scores["row"]) == ["Pixels", "CCA", "CCA"]
