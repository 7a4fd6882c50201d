"""From a source to a published store."""

from typing import TYPE_CHECKING

__all__ = ["pack"]

if TYPE_CHECKING:
    from leanfeed._packing.api import pack
else:
    # Every command reads the declarations in `options`, and shouldn't wait for the rest.
    def __getattr__(name):
        if name != "pack":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from leanfeed._packing.api import pack

        return pack
