"""Parameters, sufficient statistics, and the updates between them. Nothing here sees a row."""
