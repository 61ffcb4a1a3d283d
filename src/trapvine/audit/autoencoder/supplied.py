"""Someone else's autoencoder, reduced to checked functions on arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.compute.batches import map_batches
from trapvine.core.errors import TrapvineError
from trapvine.vcae.autoencoder import Shape

BATCH_SIZE = 128

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Supplied:
    """`forward` takes a batch of images (float32 NCHW, in [0, 1]) to their reconstructions.

    `encoder` and `decoder` are its two halves, where they are known. Latents are flat.
    """

    shape: Shape
    forward: Function
    encoder: Function | None = None
    decoder: Function | None = None

    def reconstruct(self, images: np.ndarray) -> np.ndarray:
        return flat_outputs(self.forward, images).reshape(-1, *self.shape)

    @classmethod
    def from_module(cls, module: nn.Module, shape: Shape) -> "Supplied":
        """Wrap a network that takes NCHW or flat images. The audit runs it on the CPU."""
        module.cpu().eval().requires_grad_(False)
        sample = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
        layout = _input_layout(module, sample)

        def forward(images: np.ndarray) -> np.ndarray:
            result = module(torch.from_numpy(images).reshape(-1, *layout))
            several = result.values() if isinstance(result, dict) else result
            outputs = [result] if isinstance(result, Tensor) else several
            arrays = [output.numpy() for output in outputs if isinstance(output, Tensor)]
            return pick_reconstruction(arrays, len(images), shape)

        reconstructed = forward(sample.numpy())
        latent_shape = _latent_shape(module, sample.reshape(-1, *layout), reconstructed)
        if latent_shape is None:
            return cls(shape, forward)
        encoder, decoder = module.get_submodule("encoder"), module.get_submodule("decoder")
        return cls(
            shape,
            forward,
            lambda images: encoder(torch.from_numpy(images).reshape(-1, *layout)).numpy(),
            lambda latents: decoder(torch.from_numpy(latents).reshape(-1, *latent_shape)).numpy(),
        )


def flat_outputs(function: Function, inputs: np.ndarray) -> np.ndarray:
    """One flat row of finite outputs for each input."""

    def run(batch: np.ndarray) -> np.ndarray:
        # Copies, since a network may work in place.
        return np.array(function(np.array(batch, np.float32)), np.float32).reshape(len(batch), -1)

    outputs = map_batches(run, inputs, BATCH_SIZE).numpy()
    if not np.isfinite(outputs).all():
        raise TrapvineError(
            "The autoencoder gives NaN or infinite values for images in [0, 1]. "
            "Its weights are damaged or its training diverged; ask for another copy."
        )
    return outputs


def pick_reconstruction(outputs: Sequence[np.ndarray], count: int, shape: Shape) -> np.ndarray:
    """The first output that holds `count` images, as NCHW. A VAE, for one, has other outputs."""
    channels, height, width = shape
    for output in outputs:
        if output.size == count * math.prod(shape):
            if output.shape[1:] == (height, width, channels) != shape:
                return output.transpose(0, 3, 1, 2)
            return output.reshape(count, *shape)
    raise TrapvineError(
        f"For {count} images of shape {shape} the model returns shapes "
        f"{[output.shape for output in outputs]}, so none is a reconstruction. "
        "Supply the whole autoencoder, and trusted images of the size it was trained on."
    )


def _input_layout(module: nn.Module, sample: Tensor) -> tuple[int, ...]:
    errors = []
    for batch in (sample, sample.flatten(1)):
        try:
            module(batch.clone())
            return tuple(batch.shape[1:])
        except (RuntimeError, ValueError) as error:
            errors.append(error)
    raise TrapvineError(
        f"The autoencoder fails on images of shape {tuple(sample.shape[1:])}: {errors[0]}. "
        "Use trusted images of the size it was trained on."
    )


def _latent_shape(module: nn.Module, sample: Tensor, expected: np.ndarray) -> torch.Size | None:
    """None unless the parts named `encoder` and `decoder` make up the whole network."""
    try:
        latents = module.get_submodule("encoder")(sample)
        decoded = module.get_submodule("decoder")(latents).numpy().reshape(expected.shape)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None
    return latents.shape[1:] if np.allclose(decoded, expected, atol=1e-5) else None
