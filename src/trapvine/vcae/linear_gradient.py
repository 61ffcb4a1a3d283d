"""The linear autoencoder's gradient, in closed form.

Nothing lies between its pairs of layers, so their products do with a tenth of the work. Without
autograd, a few images at a time go through both passes while they are in the cache.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


@torch.no_grad()
def fill_gradients(parameters: Sequence[Tensor], blocks: Iterable[Tensor]) -> None:
    """Set the gradient of the mean squared error on `blocks`, for four weights and biases."""
    wide_in, wide_in_bias, narrow_in, narrow_in_bias, *decoder = parameters
    narrow_out, narrow_out_bias, wide_out, wide_out_bias = decoder
    encode, offset = narrow_in @ wide_in, narrow_in_bias.addmv(narrow_in, wide_in_bias)[:, None]
    # The decoder's biases are the weights of one more latent, which is always 1.
    widen = torch.cat([narrow_out.T, narrow_out_bias[None]])
    decode = widen @ wide_out.T
    decode[-1].add_(wide_out_bias)

    # The pixels stay on each product's last axis, which makes so thin a product far faster.
    d_encode, d_offset, d_decode = map(torch.zeros_like, (encode, narrow_in_bias, decode))
    values = 0
    for block in blocks:
        images = block.flatten(1)
        latents = torch.constant_pad_nd(offset.addmm(encode, images.T), (0, 0, 0, 1), 1)
        decoded = latents.T @ decode
        # The final ReLU's gradient, in one pass.
        errors = torch.ops.aten.threshold_backward.default(decoded - images, decoded, 0)
        d_latents = decode[:-1] @ errors.T
        d_encode.addmm_(d_latents, images)
        d_offset.add_(d_latents.sum(1))
        d_decode.addmm_(latents, errors)
        values += images.numel()
    for total in d_encode, d_offset, d_decode:
        total.mul_(2 / values)

    wide_in.grad, wide_in_bias.grad = narrow_in.T @ d_encode, d_offset @ narrow_in
    narrow_in.grad = (d_encode @ wide_in.T).addr_(d_offset, wide_in_bias)
    narrow_in_bias.grad = d_offset
    d_widen = d_decode @ wide_out
    narrow_out.grad, narrow_out_bias.grad = d_widen[:-1].T.contiguous(), d_widen[-1]
    wide_out.grad, wide_out_bias.grad = d_decode.T @ widen, d_decode[-1]
