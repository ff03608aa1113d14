"""Tables and figures of whole-network experiments."""
