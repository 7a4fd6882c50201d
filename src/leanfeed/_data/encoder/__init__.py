"""`Encoder`: rules are chosen, fitted in one pass, and then applied wherever their columns lie."""

from leanfeed._data.encoder.encoder import Encoder

__all__ = ["Encoder"]
