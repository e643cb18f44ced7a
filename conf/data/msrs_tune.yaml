# 120 pairs of MSRS (Tang et al.), with boxes computed from the authors' masks. For tuning.
name: msrs_tune
a: people/msrs_tune/ir
b: people/msrs_tune/vi
labels: people/msrs_tune/labels
