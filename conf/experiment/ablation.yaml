# @package _global_
defaults:
  - override /data: vifb
  - override /method: multiscale
name: ablation
metrics: [qabf, qcb, qcv, vif, target, exclusive_a, exclusive_b]
compare:
  half-the-heat: {method: multiscale, thermal_weight: 0.5}
  more-heat: {method: multiscale, thermal_weight: 1.5}
  denoised: {method: multiscale, denoise: true}
  no-network: {method: laplacian, levels: 6}
report:
  against: multiscale
  title: The settings of multiscale, and a pyramid of the same depth without its network
  show: summary
