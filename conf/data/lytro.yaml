# The Lytro multi-focus pairs (Nejati et al.).
name: lytro
a: lytro/*-A.*
b: lytro/*-B.*
sensors: [A, B]
thermal: false
aliases: {lytro: "LytroDataset*/**"}
