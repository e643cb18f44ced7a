# `jaxfuse train --sources IR_DIR VIS_DIR`: fine-tuning of the shipped weights.
defaults:
  - settings: training
  - data@data.folders: folders
  - _self_

sampling:
  folders: 1

train:
  init: shipped
  steps: 500
  learning_rate: 1e-3
