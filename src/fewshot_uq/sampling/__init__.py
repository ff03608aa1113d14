"""Episodes as row numbers: drawing them, storing them and replaying them."""
