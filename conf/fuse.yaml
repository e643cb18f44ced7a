# `jaxfuse fuse` and `jaxfuse demo`. `jaxfuse run --cfg job` lists every key.
defaults:
  - settings: fusion
  - method: multiscale
  - _self_
