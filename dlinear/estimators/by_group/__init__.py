"""One model for each group of rows: fitting, scoring, evaluating and saving them together."""
