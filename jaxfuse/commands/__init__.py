"""One module for each subcommand. Only `config` and `run` import Hydra."""
