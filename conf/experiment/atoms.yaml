# @package _global_
defaults:
  - override /data: tno21
name: atoms
metrics: [qabf, qcb, qcv, vif, target]
report:
  title: Number of atoms
  show: summary
hydra:
  sweeper:
    params:
      dictionary.atoms: 64,128,256,512,1024
