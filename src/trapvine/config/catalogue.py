"""The data sets known by name. This imports nothing heavy: every dry run loads it."""

from dataclasses import dataclass, field

_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist"
_CIFAR = "https://www.cs.toronto.edu/~kriz"
_SVHN = "http://ufldl.stanford.edu/housenumbers"
_GTSRB = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
_CS231N = "http://cs231n.stanford.edu"


@dataclass(frozen=True)
class BuiltIn:
    shape: tuple[int, int, int]
    eps: float = 4 / 255
    """The usual attack budget."""
    flip: bool = False
    """Whether a horizontal flip keeps the label."""
    group: str | None = None
    """The column that marks near-duplicates, in copies that have it."""
    recipe: dict[str, int] = field(default_factory=dict)
    """A classifier's settings, where its recipe leaves them out."""
    files: dict[str, str] = field(default_factory=dict)
    """The address and MD5 of each official file."""

    @property
    def downloads(self) -> bool:
        return bool(self.files)


BUILT_IN = {
    "digits": BuiltIn((1, 28, 28), eps=0.2, recipe={"width": 16, "epochs": 30}),
    "mnist": BuiltIn(
        (1, 28, 28),
        eps=0.2,
        files={
            f"{_MNIST}/train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            f"{_MNIST}/train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            f"{_MNIST}/t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            f"{_MNIST}/t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "cifar10": BuiltIn(
        (3, 32, 32),
        flip=True,
        files={f"{_CIFAR}/cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "svhn": BuiltIn(
        (3, 32, 32),
        group="photo",
        files={
            f"{_SVHN}/train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
            f"{_SVHN}/test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
        },
    ),
    "gtsrb": BuiltIn(
        (3, 32, 32),
        group="track",
        files={
            f"{_GTSRB}/GTSRB-Training_fixed.zip": "513f3c79a4c5141765e10e952eaa2478",
            f"{_GTSRB}/GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
            f"{_GTSRB}/GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
        },
    ),
    "tiny_imagenet": BuiltIn(
        (3, 64, 64),
        flip=True,
        files={f"{_CS231N}/tiny-imagenet-200.zip": "90528d7ca1a48142e341f4ef8d21d0de"},
    ),
}
