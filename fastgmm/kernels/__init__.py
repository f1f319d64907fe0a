"""Compiled loops, and the policy for compiling and threading them."""
