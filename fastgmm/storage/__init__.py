"""Writing values to disk and reading them back. Nothing here knows what they mean."""
