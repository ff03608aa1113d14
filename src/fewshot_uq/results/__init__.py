"""The results folder: what a run stores, and reading it back."""
