# VIFB (Zhang, Ye and Xiao, 2020). For reporting, never for tuning.
name: vifb
a: vifb/input/IR
b: vifb/input/VI
results: vifb/fused_images
aliases: {vifb: "VIFB*", vifb/fused_images: "VIFB*/output/fused_images"}
