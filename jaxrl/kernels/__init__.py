"""GPU kernels. Only `mosaic` imports Pallas, and it is imported when a kernel is first traced."""
