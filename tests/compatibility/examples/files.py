from pathlib import Path

import covary

Path("gene.csv").write_text("mouse,g1,g2,diet\n007,1.5,2,sun\n012,3,1,fish\nNA,2,6,sun\n")
Path("lipid.csv").write_text("mouse;fat\nNA;0,25\n007;1,5\n012;0,75\n")

views = covary.read_views(["gene.csv", "lipid.csv"], id="mouse", label="diet")
assert list(views.index) == ["007", "012", "NA"]
assert views["lipid"][:, 0].tolist() == [1.5, 0.75, 0.25]

model = covary.CCA(n_components=1, ridge=0.5).fit(views)
covary.write_table("codes.csv", model.encode(views), index=views.index)

split = covary.read_views("gene.csv", views={"first": "g1", "second": "g2"})
assert split.names == ["first", "second"]

Path("new.csv").write_text("mouse,fat\n031,0.5\n")
assert list(model.encode(covary.read_views("new.csv", like=model))) == ["lipid"]
