# @package _global_
defaults:
  - override /data: tno21
name: fusion_lam
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Fusion λ
  show: summary
hydra:
  sweeper:
    params:
      method: l1,l2
      method.lam: 0.0001,0.0003,0.001,0.01,0.1
