# The test split of MSRS.
name: msrs
a: MSRS/test/ir
b: MSRS/test/vi
