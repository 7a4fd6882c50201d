"""The folder that goes on a watched job's `PYTHONPATH`. Keep nothing here but `sitecustomize`."""
