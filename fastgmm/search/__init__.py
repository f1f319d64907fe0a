"""Finding a good optimum: starts, split-and-merge moves, choosing K, and streams."""
