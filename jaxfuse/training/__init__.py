"""Training of the default method's gain network. No module here imports Hydra."""
