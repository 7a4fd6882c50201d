"""The usual ways of writing that a value is missing."""

# In a column of words, "None" and "-" are more often values than gaps.
WORD_MARKERS = frozenset(
    ["?", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N"]
)
NUMBER_MARKERS = WORD_MARKERS | {"None", "Null", "NAN", "-nan", "NaT", "na"}
