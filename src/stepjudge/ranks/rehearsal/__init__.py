"""Stand-ins that let a file written for CUDA run on CPU ranks."""
