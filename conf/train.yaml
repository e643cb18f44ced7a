# `jaxfuse train`. docs/training.md gives the recipe of the shipped weights.
# `jaxfuse train --cfg job` lists every key.
defaults:
  - settings: training
  - data@data.msrs_tune: msrs_tune
  - data@data.roadscene_train: roadscene_train
  - data@data.tno21: tno21
  - _self_

sampling:
  msrs_tune: 0.48
  roadscene_train: 0.26
  tno21: 0.26

input:
  # These data sets are registered already.
  align: false
