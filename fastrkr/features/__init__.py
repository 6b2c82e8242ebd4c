"""Extracting block features from images."""
