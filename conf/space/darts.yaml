# DARTS (Liu, Simonyan and Yang, 2019).
name: darts
