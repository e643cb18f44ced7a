# @package _global_
defaults:
  - override /data: tno21
name: seeds
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Seeds
  show: summary
hydra:
  sweeper:
    params:
      seed: 0,1,2,3,4
