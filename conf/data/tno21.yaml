# 21 TNO pairs (Toet), as selected in hli1221/imagefusion_deeplearning.
name: tno21
a: tno21/IR*
b: tno21/VIS*
