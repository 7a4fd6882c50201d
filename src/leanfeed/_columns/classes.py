"""A label of words, as indices into its sorted classes, with -1 for missing."""

from leanfeed._columns.codes import Coded


class Class(Coded):
    name = "class"
    kind = "class"
    is_class = True
