# @package _global_
defaults:
  - override /data: mfif
  - override /method: focus
name: multifocus
data:
  published: mfif/fused
compare: {guided: {}, laplacian: {}, l1: {}, average: {}}
metrics: [qcb, qabf, qcv, vif, ssim]
report:
  title: Multi-focus leaderboard
  note: >-
    focus, guided, laplacian, l1 and average are ours. The others are scored from the files that
    Liu et al. publish with their survey of multi-focus fusion (Information Fusion 64, 2020).
  show: summary
