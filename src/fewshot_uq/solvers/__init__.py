"""Fitting one linear head an episode by L-BFGS, with a compiled CPU kernel or with torch."""
