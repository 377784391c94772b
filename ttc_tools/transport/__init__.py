"""Critics, and stacks of them that move images: their arithmetic, tiling and densities."""
