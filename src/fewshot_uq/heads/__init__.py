"""Few-shot methods, one a file, behind the interface in `base`."""
