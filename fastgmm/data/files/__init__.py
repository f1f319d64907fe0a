"""Finds the numeric table in Parquet, CSV and .npy files, and hands it out in bounded pieces."""
