# @package _global_
defaults:
  - override /data: tno21
name: penalty
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Penalty
  show: summary
hydra:
  sweeper:
    params:
      method: l2,l1,l0
