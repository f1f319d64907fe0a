"""Pointers, blocks of vector registers and vector arithmetic, as words for compiled code."""
