# scikit-learn's 1,797 digits of 8 x 8. They need no download.
name: digits
