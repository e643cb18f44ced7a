# SPECT with MRI, from The Whole Brain Atlas.
name: harvard_spect
a: harvard/MRI_SPECT/SPECT
b: harvard/MRI_SPECT/MRI
sensors: [SPECT, MRI]
thermal: false
