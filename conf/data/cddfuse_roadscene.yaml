# The 50 pairs of RoadScene behind the table of CDDFuse (Zhao et al., 2023).
name: cddfuse_roadscene
a: cddfuse_roadscene/ir
b: cddfuse_roadscene/vi
results: {CDDFuse: cddfuse_roadscene/fused}
