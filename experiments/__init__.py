"""What regenerates `results/`. Run each module from the repository's root with `python -m`."""
