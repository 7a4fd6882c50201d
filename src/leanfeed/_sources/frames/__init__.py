"""Sources in memory: tables, arrays and rows."""
