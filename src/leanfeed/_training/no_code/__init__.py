"""From a table to a saved model, and on to scores: `leanfeed train`, `predict` and `evaluate`."""
