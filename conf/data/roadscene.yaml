# hanna-xu/RoadScene.
name: roadscene
a: roadscene/cropinfrared
b: roadscene/crop_LR_visible
aliases: {roadscene: "RoadScene*"}
