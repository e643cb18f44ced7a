# @package _global_
defaults:
  - override /data: un_camp
name: table1
compare:
  wavelet: {method: wavelet, wavelet: haar, levels: 1}
metrics: [qabf, target]
report:
  title: Table I. Fusion comparisons
  note: >-
    The paper names neither its frames nor its wavelet. Ours, fixed beforehand, are frames
    1810 and 1820 of UN Camp, and Haar with one level.
  show: frames
  frames: ["1810", "1820"]
  panels: [l1, l2]
  paper:
    wavelet: [0.3469, 0.3391]
    l1: [0.4296, 0.4218]
    l2: [0.4296, 0.4218]
hydra:
  sweeper:
    params:
      method: l1,l2
