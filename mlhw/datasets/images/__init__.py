"""Folders and zips of images, decoded into arrays."""
