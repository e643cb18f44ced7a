"""Image operations on plain JAX arrays, whose last two axes are height and width."""
