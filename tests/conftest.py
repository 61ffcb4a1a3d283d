import pytest
import torch
from workflow_support import snakemake, write_config

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The folder of one finished tiny study, with the terminal's output. Copy it to change it."""
    folder = tmp_path_factory.mktemp("tiny")
    write_config(folder)
    (folder / "terminal.txt").write_text(snakemake(folder))
    return folder
