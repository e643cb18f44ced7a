"""The parts of `multiscale`."""
