# The fusion pairs of M3FD.
name: m3fd
a: M3FD/Ir
b: M3FD/Vis
aliases: {M3FD: "M3FD_Fusion"}
