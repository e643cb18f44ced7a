# PET with MRI, from The Whole Brain Atlas.
name: harvard_pet
a: harvard/MRI_PET/PET
b: harvard/MRI_PET/MRI
sensors: [PET, MRI]
thermal: false
