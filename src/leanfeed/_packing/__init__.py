"""From a source to a published store."""

from leanfeed._packing.api import pack

__all__ = ["pack"]
