# @package _global_
defaults:
  - override /method: multiscale
name: detection
detection:
  detector: detr
compare: {average: {}}
metrics: [qabf, vif, target]
report:
  against: average
  title: Pairs with labelled people
  note: >-
    The pairs and labels come from MSRS (Tang et al.) and LLVIP (Jia et al.).
    multiscale was not trained on these pairs, nor on the detector.
  show: summary
hydra:
  sweeper:
    params:
      data: msrs_report,llvip_report
