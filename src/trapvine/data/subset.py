"""Some of a user's images as a data set, with no search for copies and no new splits."""

from pathlib import Path

import pandas as pd

from trapvine.config.data import DataSource, ModelInput
from trapvine.data.converter import Converter
from trapvine.data.dataset import Dataset, write_description
from trapvine.data.delivered import Delivered


def decode_subset(
    delivered: Delivered,
    rows: pd.DataFrame,
    source: DataSource,
    folder: Path,
    model_input: ModelInput | None,
) -> Dataset:
    """`rows` are some of `delivered.rows`, each with a `split`. They are written to `folder`."""
    rows = rows.sort_index().drop(columns="file")
    converter = Converter(delivered, rows.index.to_numpy(), source, model_input)
    pixels_hash = converter.write(folder)
    shape, decoding = converter.format
    write_description(folder, pixels_hash, shape, rows, delivered.classes, decoding, None)
    return Dataset.open(folder)
