# @package _global_
defaults:
  - override /method: multiscale
name: leaderboard
data:
  optional: true
  published: ${data.results}
compare: {l1: {}, l2: {}, l0: {}, guided: {}, laplacian: {}, wavelet: {}, average: {}}
metrics: [qabf, qcb, qcv, vif, ssim, target, exclusive_a, exclusive_b, anomaly_p10, anomaly_median]
report:
  title: Leaderboard
  note: >-
    On scans and focus stacks, multiscale stands for medical and focus, which it chooses there.
    Other people's methods are scored from the files of VIFB (Zhang, Ye and Xiao, 2020), of Liu
    et al.'s survey (2020) and of CDDFuse (Zhao et al., 2023); VIFB's are JPEG, and ours PNG.
    multiscale was trained on tno21, which includes UN Camp, and on other pairs of MSRS and
    RoadScene, which overlap roadscene. Our other settings were tuned on lytro and harvard.
  show: comparison
  sort: rank
hydra:
  sweeper:
    params:
      data: >-
        vifb,msrs_report,llvip_report,cddfuse_roadscene,msrs,llvip,m3fd,un_camp,tno21,roadscene,
        mfif,lytro,harvard_ct,harvard_pet,harvard_spect
