"""Tables, statistics and figures, from results folders alone."""
