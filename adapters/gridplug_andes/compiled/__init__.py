"""The compiled backend: numba kernels generated from the models' equations, and their solver."""
