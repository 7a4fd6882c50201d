"""Packing on Spark and Dask."""
