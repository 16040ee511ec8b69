"""Results as DataFrames, with their paired changes, intervals and tests."""
