"""From blocks and wires to the whole-diagram functions that the run loop calls."""
