"""Seeing the data: what a scan finds, and how terminals and notebooks show it."""

from leanfeed._data.describing.description import Description
from leanfeed._data.describing.overview import Overview
from leanfeed._data.describing.scanning import describe
from leanfeed._data.describing.summary import summary_html, summary_text

__all__ = ["Description", "Overview", "describe", "summary_html", "summary_text"]
