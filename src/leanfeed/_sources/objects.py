"""The former home of `_schema.objects`."""

from leanfeed._schema.objects import as_json, as_times, column_of, flattened, size_of, spell

__all__ = ["as_json", "as_times", "column_of", "flattened", "size_of", "spell"]
