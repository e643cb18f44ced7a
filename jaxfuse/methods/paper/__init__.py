"""What `l1`, `l2` and `l0` have in common: the method of Yang, Xu and Man."""
