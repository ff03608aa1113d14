"""The compiled CPU solver: what `solvers.batched` does, for the built-in losses."""
