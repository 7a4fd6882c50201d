"""The forms of a feed's fields, which their types make."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leanfeed._columns import field_type
from leanfeed._columns.forms import Form
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._schema import Field


def forms_for(fields: Mapping[str, Field], options: FeedOptions) -> dict[str, Form]:
    """The form of each ragged field."""
    forms = {}
    for name, field in fields.items():
        if field.ragged:
            padding = _padding_of(name, fields, options.padding)
            own = options if padding is options.padding else replace(options, padding=padding)
            forms[name] = field_type(field).form(name, own)
    return forms


def _padding_of(name: str, fields: Mapping[str, Field], padding: Padding) -> Padding:
    """Beside tokens, int16 is the samples of a sound, which the tokens' ids aren't meant for."""
    if fields[name].dtype == np.int16 and any(field_type(it).is_tokens for it in fields.values()):
        padding = replace(padding, add_start=False, add_end=False)
    return padding.of(name)


def fills_of(fields: Mapping[str, Field], padding: Padding) -> dict[str, float]:
    """What each field is padded with."""
    return {
        name: field_type(it).fill(padding.of(name)) if it.ragged else it.options.get("pad") or 0
        for name, it in fields.items()
    }
