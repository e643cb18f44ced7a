# CT with MRI, from The Whole Brain Atlas.
name: harvard_ct
a: harvard/MRI_CT/CT
b: harvard/MRI_CT/MRI
sensors: [CT, MRI]
thermal: false
