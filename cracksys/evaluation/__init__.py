"""The evaluate command and the accuracy metrics. This package uses neither torch nor Ray."""
