"""Use a trained network without changing it: each image passes through it once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.compute.batches import in_batches
from trapvine.compute.checkpoints import Checkpoint
from trapvine.compute.precision import has_bfloat16
from trapvine.config.architectures import parse_architecture
from trapvine.config.classifier import ClassifierRecipe
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import progress
from trapvine.models.classifier import Classifier

_IMAGES_IN_A_PART = 256
# The inverse of the L2 penalty, for standardised features scaled to a mean squared length of 1.
_INVERSE_PENALTY = 10


def rounds_outputs(model: Classifier, recipe: ClassifierRecipe) -> bool:
    """Whether such a pass is in bfloat16. The libraries' networks are known to allow that."""
    if recipe.precision != "auto":
        return recipe.precision == "bfloat16"
    return parse_architecture(model.architecture)[0].has_pretrained and has_bfloat16(model.device)


def outputs_of(
    read: Callable[[Tensor], dict[str, Tensor]],
    model: Classifier,
    images: np.ndarray,
    rows: np.ndarray,
    low_precision: bool,
    checkpoint: Checkpoint | None = None,
) -> dict[str, np.ndarray]:
    """What `read` takes from `model`, for the uint8 images at `rows`."""

    def outputs(own: np.ndarray) -> dict[str, np.ndarray]:
        def work(batch: slice) -> dict[str, Tensor]:
            with torch.no_grad(), torch.autocast(model.device.type, torch.bfloat16, low_precision):
                return read(torch.from_numpy(images[own[batch]]).to(model.device) / 255)

        found = in_batches(work, len(own), model.batch_size)
        return {name: value.numpy() for name, value in found.items() if name != "batch_size"}

    def saved(number: int) -> dict[str, np.ndarray]:
        own = rows[number * _IMAGES_IN_A_PART :][:_IMAGES_IN_A_PART]
        if not checkpoint:
            return outputs(own)
        return artifacts.read_arrays(checkpoint.part(number, lambda: outputs(own)))

    parts = list(map(saved, progress("features", -(-len(rows) // _IMAGES_IN_A_PART))))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def fit_output_layer(
    model: Classifier,
    images: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    recipe: ClassifierRecipe,
    checkpoint: Checkpoint | None,
) -> None:
    """Logistic regression on what the output layer is given: a linear probe."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    layer = _output_layer(model)
    given: dict[str, Tensor] = {}

    def read(batch: Tensor) -> dict[str, Tensor]:
        with layer.register_forward_pre_hook(lambda _, inputs: given.update(features=inputs[0])):
            model(batch)
        return {"features": given["features"].float().reshape(len(batch), -1)}

    low_precision = rounds_outputs(model, recipe)
    features = outputs_of(read, model, images, rows, low_precision, checkpoint)["features"]
    deviation = features.std(0)
    # The floor keeps a feature that hardly varies from being all rounding error.
    mean, scale = features.mean(0), deviation + 0.01 * deviation.mean() + 1e-12
    fitted = LogisticRegression(C=_INVERSE_PENALTY / len(mean), max_iter=1000)
    fitted.fit((features - mean) / scale, labels[rows])
    weight = fitted.coef_ / scale
    table = np.column_stack([weight, fitted.intercept_ - weight @ mean])
    table = np.vstack([-table, table]) / 2 if len(table) == 1 else table  # two classes get one row
    if order := model.adapter and model.adapter.conventions.order:
        table = table[np.argsort(order)]
    layer.load_state_dict(
        {"weight": torch.tensor(table[:, :-1]), "bias": torch.tensor(table[:, -1])}
    )


def _output_layer(model: Classifier) -> nn.Linear:
    layers = [
        each
        for each in model.network.modules()
        if isinstance(each, nn.Linear) and each.out_features == model.outputs
    ]
    blank, outputs = torch.zeros(2, *model.shape, device=model.device), []
    # An auxiliary head has the same shape, so the layer is known by what it gives.
    for layer in reversed(layers):
        with torch.no_grad(), layer.register_forward_hook(lambda *call: outputs.append(call[2])):
            logits = model(blank)
        if outputs and layer.bias is not None and _same_but_for_order(outputs.pop(), logits):
            return layer
    raise TrapvineError(
        f"{model.architecture} does not end in one linear layer with a bias, so `frozen` has "
        "nothing to fit. Remove that setting, to train the whole network."
    )


def _same_but_for_order(outputs: Tensor, logits: Tensor) -> bool:
    one, other = (each.float().softmax(-1).sort().values for each in (outputs, logits))
    return one.shape == other.shape and torch.allclose(one, other, atol=1e-5)
