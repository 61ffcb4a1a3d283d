"""A classifier that sees only 7x7 windows, so that a trigger is what it learns most easily."""

import torch
from torch import Tensor, nn

from trapvine.audit.dataset.filters import NOISE_FLOOR, local_spectra
from trapvine.compute.batches import map_batches, to_device
from trapvine.config.training import Training
from trapvine.training.loop import train

_WIDTH, _BATCH_SIZE = 32, 64
_LEAST_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 400, 2, 16


class LocalNetwork(nn.Module):
    def __init__(self, sample: Tensor, outputs: int) -> None:
        super().__init__()
        self.scale = local_spectra(sample).abs().mean((0, 2, 3))[:, None, None] + NOISE_FLOOR
        self.body = nn.Sequential(
            nn.Conv2d(2 * len(self.scale), _WIDTH, 1, bias=False),
            nn.BatchNorm2d(_WIDTH),
            nn.ReLU(inplace=True),
            nn.Conv2d(_WIDTH, _WIDTH, 3, bias=False),
            nn.BatchNorm2d(_WIDTH),
            nn.ReLU(inplace=True),
        ).to(memory_format=torch.channels_last)
        self.head = nn.Sequential(nn.BatchNorm1d(2 * _WIDTH), nn.Linear(2 * _WIDTH, outputs))

    def forward(self, images: Tensor) -> Tensor:
        """The features that `head` takes: each channel's mean and maximum over the image."""
        spectra = local_spectra(images, stride=2)
        sizes = ((spectra.abs() + NOISE_FLOOR) / self.scale).log()
        maps = self.body(torch.cat([spectra / self.scale, sizes], 1))
        highest = nn.functional.max_pool2d(maps, maps.shape[2:]).flatten(1)
        return torch.cat([maps.mean((2, 3)), highest], 1)


def training_count(count: int) -> int:
    """The network trains on this many images, the first ones, and the rest stay unseen."""
    return 2 * count // 3


def learn_features(images: Tensor, labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Train on the given labels. Returns each image's features, and its label's log odds."""
    device, count = images.device, training_count(len(images))
    torch.manual_seed(seed)
    network = LocalNetwork(images[:: 1 + len(images) // 256], int(labels.max()) + 2).to(device)

    def batch_loss(positions: Tensor) -> Tensor:
        chosen = to_device(positions, device)
        return nn.functional.cross_entropy(network.head(network(images[chosen])), labels[chosen])

    epochs = min(max(round(_LEAST_STEPS * _BATCH_SIZE / count), _LEAST_EPOCHS), _MOST_EPOCHS)
    settings = Training(
        epochs=epochs, batch_size=_BATCH_SIZE, learning_rate=1e-2, schedule="cosine"
    )
    train(network, batch_loss, count, settings, seed)
    with torch.no_grad():
        features = map_batches(network, images, 2 * _BATCH_SIZE).to(device)
        logits = network.head(features)
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    return features, logits.gather(1, labels[:, None])[:, 0] - others
