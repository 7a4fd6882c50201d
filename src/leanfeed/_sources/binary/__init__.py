"""Readers of binary files."""
