# `jaxfuse run`. `jaxfuse run --cfg job` lists every key.
defaults:
  - settings: run
  - method: l1
  - data: paper_frames
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  # One job is a sweep of one, so every run is planned, launched and reported alike.
  mode: MULTIRUN
  run:
    dir: ${out}
  sweep:
    dir: ${hydra.run.dir}
    subdir: .
  output_subdir: null
  callbacks:
    planner:
      _target_: jaxfuse.commands.run.Planner
