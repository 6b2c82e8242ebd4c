"""A PyTorch network as an embedder. This one has random weights; replace it with a trained face model."""

import torch

from fastrkr import Identifier, synthetic

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 7, 4), torch.nn.ReLU(), torch.nn.AvgPool2d(4), torch.nn.Flatten())


@torch.inference_mode()
def embed_crops(crops):
    """Embed (N, 144, 132) uint8 crops, in which the face is the central 96x84 pixels."""
    # Most face models take 112x112 color images.
    faces = torch.from_numpy(crops)[:, None, 12:124, 10:122].expand(-1, 3, -1, -1)
    return network.eval()(faces / 127.5 - 1)


images, labels = synthetic.faces(20, 6)
model = Identifier(embedder=embed_crops).fit(images[::2], labels[::2])
print(f"rank-1 accuracy: {model.score(images[1::2], labels[1::2]):.0%}")
