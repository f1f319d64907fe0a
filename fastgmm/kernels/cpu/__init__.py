"""The stages of the pass on a CPU, and the small dense algebra beside it."""
