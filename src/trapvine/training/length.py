"""How long a classifier trains."""

import math

from trapvine.config.classifier import ClassifierRecipe

USUAL_EPOCHS = 20
# With fewer, a trap ring is not learnt, and clean images fall into it.
LEAST_STEPS = 600


def epochs_for(recipe: ClassifierRecipe, images: int) -> int:
    if recipe.epochs is not None:
        return recipe.epochs
    return max(USUAL_EPOCHS, math.ceil(LEAST_STEPS / math.ceil(images / recipe.batch_size)))
