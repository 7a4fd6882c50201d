"""A view as one matrix with names, gaps and categories, and as XGBoost and LightGBM take it."""
