# The grey multi-focus pairs of Liu et al.'s survey (2020). For reporting, never for tuning.
name: mfif
a: mfif/sources/*-A.*
b: mfif/sources/*-B.*
sensors: [A, B]
thermal: false
results: mfif/fused
