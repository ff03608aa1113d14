"""Metrics of many episodes at once. An undefined value is NaN, never zero."""
