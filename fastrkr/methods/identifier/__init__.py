"""The default method: align, extract block features, reconstruct robustly, and fuse the scores of several crops."""
