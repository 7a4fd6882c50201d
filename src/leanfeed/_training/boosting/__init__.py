"""`fit` for the scikit-learn models of XGBoost and LightGBM."""
