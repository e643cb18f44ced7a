"""The settings of a whole fusion and of a run, and their one parser. None imports Hydra."""
