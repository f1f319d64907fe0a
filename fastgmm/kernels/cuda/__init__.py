"""The pass on an NVIDIA GPU. CUDA itself is not imported until a device is opened."""
