"""Files: finding the numeric table in them, and the archive that models are stored in."""
