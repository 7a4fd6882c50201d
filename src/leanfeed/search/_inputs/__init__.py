"""The rows that a search is given, in the forms that estimators take."""
