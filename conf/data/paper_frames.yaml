# The two frames of UN Camp that stand for the paper's two experiments.
defaults:
  - un_camp
  - _self_
only: ["1810", "1820"]
