"""Histogram features for a PyTorch batch, on the tensor's device, with no copy to or from PyTorch."""

import torch

from fastrkr import ops

device = "cuda" if torch.cuda.is_available() else "cpu"
batch = torch.randint(0, 256, (64, 96, 84), dtype=torch.uint8, device=device)

features = ops.pooled_histograms(ops.lbp(batch), n_bins=16, binning="uniform")
similarity = torch.from_dlpack(ops.intersection_kernel(features))
print(tuple(similarity.shape), similarity.device, "self-similarity:", similarity[0, 0].item())
