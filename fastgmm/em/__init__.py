"""The one EM loop: stopping, acceleration, checkpoints, and the fits that need no search."""
