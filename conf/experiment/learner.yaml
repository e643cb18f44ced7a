# @package _global_
defaults:
  - override /data: tno21
name: learner
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Dictionary learner
  show: summary
hydra:
  sweeper:
    params:
      dictionary.learner: dct,patches,online,mod,ksvd
      coding.lam: 0.003,0.03
