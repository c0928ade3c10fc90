# No flips: a mirrored digit is not that digit.
name: mnist
path: ~/.cache/evo_nas
