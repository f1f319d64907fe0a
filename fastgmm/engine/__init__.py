"""The passes over rows, and the device and precision that run them."""
