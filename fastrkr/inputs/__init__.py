"""Reading the caller's images or precomputed features into samples of one shape."""
