# The test split of LLVIP.
name: llvip
a: LLVIP/infrared/test
b: LLVIP/visible/test
