"""Folders of image files: finding them, decoding them, caching them and splitting them."""
