"""The bare numba kernels. They trust their arguments: call the wrappers one level up."""
