"""Reading files as views, and writing codes to files.

`read_views` runs these steps, each in its own module:

1. `reader`: a reader plugin turns each `InputFile` into tables and matrices (`contents`).
2. `transposition`: tables that store features in rows are transposed.
3. `column_roles`: ID, side and dropped columns are identified.
4. `column_selection` or `matching`: the remaining columns are assigned to views.
5. `orientation`: matrices that store samples in columns are transposed.
6. `joining`: rows are aligned across files.
"""
