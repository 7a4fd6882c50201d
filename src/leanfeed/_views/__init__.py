"""Views: what a `Dataset` is made of."""
