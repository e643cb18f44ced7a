# The 171 pairs of hanna-xu/RoadScene that are not in cddfuse_roadscene. For training.
name: roadscene_train
a: roadscene_train/ir
b: roadscene_train/vi
