# @package _global_
defaults:
  - override /data: tno21
name: weighting
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: One weight per patch or per pixel
  show: summary
hydra:
  sweeper:
    params:
      method: l1,l2
      method.weighting: patch,pixel
