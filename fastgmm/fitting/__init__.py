"""The EM loop, its starts, and the search around it."""
