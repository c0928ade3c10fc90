# Your own images, at data.path: a subfolder for each class. docs/images.md has the rules.
name: folder
