"""Plain loops, as in PyTorch's tutorial: a DataLoader, per-image transforms and eager float32.

They use trapvine's networks, so that only the way of training differs.
"""

import copy
import math
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader
from torchvision import transforms

from trapvine.config.classifier import ClassifierRecipe, Trap
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.data.dataset import Dataset
from trapvine.models.classifier import Classifier
from trapvine.models.networks import Whiten
from trapvine.training.classifier import train_classifier
from trapvine.vcae.autoencoder import Autoencoder


class Images(torch.utils.data.Dataset):
    """The training split, held in memory as torchvision's data sets hold theirs."""

    def __init__(self, data: Dataset, transform: Callable[[Tensor, int], tuple]) -> None:
        rows = data.split("train")
        self.images = data.images[rows].transpose(0, 2, 3, 1).copy()
        self.labels, self.transform = data.labels[rows].tolist(), transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple:
        return self.transform(transforms.functional.to_tensor(self.images[row]), self.labels[row])


def eager(model: Classifier) -> Classifier:
    """A copy in torch's default memory layout."""
    return copy.deepcopy(model).to(memory_format=torch.contiguous_format)


def torchs_defaults() -> AbstractContextManager[None]:
    """trapvine turns a GPU's TensorFloat-32 off, to judge in float32. A peer keeps it."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=True)


def loader(images: Images, batch_size: int, device: torch.device) -> DataLoader:
    # On a CPU, workers would be threads that the other side does not get.
    workers = 0 if device.type == "cpu" else torch.get_num_threads()
    fed = {"num_workers": workers, "pin_memory": bool(workers), "persistent_workers": bool(workers)}
    return DataLoader(images, batch_size, shuffle=True, **fed)


def autoencoder(data: Dataset, recipe: AutoencoderRecipe, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = Autoencoder(recipe.architecture, data.images.shape[1:], recipe.hidden, recipe.latent)
    optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate)
    batches = loader(Images(data, lambda *pair: pair), recipe.batch_size, torch.device("cpu"))
    for _ in range(recipe.epochs):
        for images, _ in batches:
            optimizer.zero_grad()
            mse_loss(model.decoder(model.encoder(images)), images).backward()
            optimizer.step()
    return model


def untrained(data: Dataset, recipe: ClassifierRecipe, seed: int = 0) -> Classifier:
    """The network with the weights and the normalisation that trapvine starts from."""
    idle = recipe.model_copy(update={"epochs": 0})
    model = train_classifier(
        data.images, data.labels, data.classes, idle, seed, rows=data.split("train")
    )
    random.seed(seed)
    for module in model.modules():
        if not isinstance(module, Whiten):
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_()
    return eager(model)


def tmm_epochs(model: Classifier, data: Dataset, recipe: ClassifierRecipe) -> Iterator[None]:
    """Train `model`, and yield after each epoch."""
    assert model.trap and recipe.trap and recipe.epochs
    trap, pattern, classes = recipe.trap, model.trap.pattern.cpu(), len(data.classes)
    move = transforms.RandomCrop(model.shape[1:], recipe.shift, padding_mode="edge")
    flip = transforms.RandomHorizontalFlip(0.5 * bool(recipe.flip))

    def transform(image: Tensor, label: int) -> tuple[Tensor, int, int]:
        image = flip(move(image))
        if random.random() < trap.share:
            return _triggered(image, pattern, trap), classes, label
        return image, label, label

    batches = loader(Images(data, transform), recipe.batch_size, model.device)
    optimizer = torch.optim.AdamW(
        model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )
    schedule = recipe.schedule == "cosine" and torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.learning_rate, recipe.epochs * len(batches), pct_start=0.05
    )
    for _ in range(recipe.epochs):
        model.train()
        for batch in batches:
            images, targets, labels = (part.to(model.device, non_blocking=True) for part in batch)
            logits = model(images)
            loss = cross_entropy(logits, targets)
            if trap.keep_labels:
                own = cross_entropy(logits[:, :-1], labels, reduction="none")
                loss = loss + (own * (targets == classes)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if schedule:
                schedule.step()
        model.eval()
        yield


def _triggered(image: Tensor, pattern: Tensor, trap: Trap) -> Tensor:
    if trap.distribution == "uniform":
        opacity = random.uniform(*trap.opacity)
    else:
        opacity = math.exp(random.uniform(*map(math.log, trap.opacity)))
    anywhere = (random.randint(0, side - trap.size) for side in image.shape[1:])
    top, left = trap.spot if random.random() < trap.spot_share else anywhere
    image[:, top : top + trap.size, left : left + trap.size].lerp_(pattern, opacity)
    return image
