"""Estimating the similarity transform that locates the face in each image."""
