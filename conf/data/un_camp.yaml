# The paper's scene: 32 frames from Toet's TNO Image Fusion Dataset (CC BY 4.0).
name: un_camp
a: TNO_Image_Fusion_Dataset/FEL_images/Nato_camp_sequence/thermal
b: TNO_Image_Fusion_Dataset/FEL_images/Nato_camp_sequence/visual
archive:
  url: https://ndownloader.figshare.com/files/1475454
  hash: md5:1ab9ce3b84dd3e5894630c13abd20953
