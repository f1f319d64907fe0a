"""The asv suite and what it needs. asv imports all of it, under old commits and with no extras."""
