# 25 pairs of LLVIP (Jia et al.; non-commercial use), with the authors' boxes.
# For reporting, never for tuning.
name: llvip_report
a: people/llvip_report/ir
b: people/llvip_report/vi
labels: people/llvip_report/labels
