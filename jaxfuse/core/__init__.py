"""The mathematics that methods and metrics share, as pure functions."""
