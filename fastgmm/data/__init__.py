"""Where rows live: sources, batches of rows with their side arrays, and samples."""
