"""The usual ways of writing that a value is missing."""

# In a column of words, "None" and "-" are more often values than gaps.
WORD_MARKERS = frozenset(
    ["?", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N"]
)
NUMBER_MARKERS = WORD_MARKERS | {"None", "Null", "NAN", "-nan", "NaT", "na"}

# These are gaps only among numbers and times, and are reported, since a dash may also mean zero.
_OFFICE_SIGNS = ": . .. ... - -- --- \u2013 \u2014 \u2026"
_SPREADSHEET_ERRORS = (
    "#DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR! Err:502 Err:503 "
    "#NV #WERT! #BEZUG! #ZAHL! #VALEUR! #NOM? #NOMBRE! #N/D #VALORE! #RIF! #NOME? #VALOR! "
    "#¡VALOR! #¡DIV/0! #¡REF! #¡NUM! #¿NOMBRE? #NÚM! #N/B #WAARDE! #DEEL/0! #VERW! "
    "#Н/Д #ЗНАЧ! #ДЕЛ/0! #ССЫЛКА! #ИМЯ? #ЧИСЛО!"  # noqa: RUF001
)
_EUROSTAT_FLAGGED = [f": {flag}" for flag in ("b", "c", "d", "e", "m", "n", "p", "u", "z", "bu")]
_TOO_NARROW = ["#" * width for width in range(3, 25)]  # what a spreadsheet shows of a wide number
GAP_SIGNS = frozenset(
    [*_OFFICE_SIGNS.split(), *_SPREADSHEET_ERRORS.split(), *_EUROSTAT_FLAGGED, *_TOO_NARROW]
)
