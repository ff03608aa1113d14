"""Whole-network experiments. Losses, measures, metrics and tables are the few-shot ones."""
