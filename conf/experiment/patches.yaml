# @package _global_
defaults:
  - override /data: tno21
name: patches
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Patch size and stride
  show: summary
hydra:
  sweeper:
    params:
      patch.size: 4,8,12,16
      patch.stride: 2,4
