# @package _global_
defaults:
  - override /data: tno21
name: coding_lam
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Coding λ
  show: summary
hydra:
  sweeper:
    params:
      method: l1,l2
      coding.lam: 0.001,0.003,0.01,0.03,0.1
