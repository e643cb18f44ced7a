# 71 pairs of MSRS (Tang et al.), with the authors' boxes. For reporting, never for tuning.
name: msrs_report
a: people/msrs_report/ir
b: people/msrs_report/vi
labels: people/msrs_report/labels
