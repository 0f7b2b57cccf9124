"""Money and decisions: whether to keep, rent or buy, given the predictor's times and memory."""
