"""The device behind `stand_in_device.py`. Importing this registers it for good."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

from trapvine.training import loop

aten = torch.ops.aten


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend("fakegpu", _Backend())
DEVICE = torch.device("fakegpu", 0)
# `parameter.data = ...` would leave the wrapped values behind.
torch.__future__.set_overwrite_module_params_on_conversion(True)
torch.set_num_threads(1)
_in_training_step = []
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Their result, or its shape, has to be read back.
_SYNCING = {
    *(aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount),
}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data):
        self = cls._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=data.dtype, device=DEVICE
        )
        self.held = data
        return self

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, spec):
        return format(self.held, spec)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__.update({k: v for k, v in self.__dict__.items() if k != "held"})
        return copy

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _run(func, args, kwargs):
    op = func.overloadpacket
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    there = any(isinstance(each, OnDevice) for each in tensors)
    asked = kwargs.get("device")
    goes_there = there if asked is None else torch.device(asked).type == DEVICE.type
    if not (there or goes_there):
        return func(*args, **kwargs)
    if op is aten.convolution_overrideable:
        func = aten.convolution.default
    if op is aten.convolution_backward_overrideable:
        func, args = aten.convolution_backward.default, (*args[:3], [len(args[2].held)], *args[3:])
    if there and op is not aten.copy_:
        # As on CUDA: CPU scalars may join in, and CPU indices may index a device tensor.
        checked = [args[0], *args[2:3]] if op in _INDEXING else tensors
        stray = [each for each in checked if not isinstance(each, OnDevice) and each.ndim]
        if stray or (func._schema.is_mutable and not isinstance(tensors[0], OnDevice)):
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{func}: a CPU generator for a device tensor")
    if _in_training_step and _waits(op, args, kwargs, there, goes_there):
        raise AssertionError(f"{func} waits for the device inside a training step")
    inner, named = tree_map(lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs))
    result = func(*inner, **(named if asked is None else named | {"device": torch.device("cpu")}))
    in_place = op is aten.copy_ or (func._schema.is_mutable and result is inner[0])
    if in_place and torch.Tag.inplace_view not in func.tags:
        return args[0]
    if not goes_there:
        return result
    result = tree_map(lambda x: OnDevice(x) if isinstance(x, torch.Tensor) else x, result)
    if torch.Tag.inplace_view in func.tags:
        return return_and_correct_aliasing(func, args, kwargs, result)
    return result


def _waits(op, args, kwargs, there, goes_there):
    if op is aten._to_copy:
        return there != goes_there and (there or not kwargs.get("non_blocking"))
    if op is aten.copy_:
        target, source = (isinstance(each, OnDevice) for each in args[:2])
        return target != source and (source or (args[1].ndim and not any(args[2:])))
    if op in _INDEXING:  # a mask has to be counted, and an index on the CPU has to be copied
        indices = [index for index in args[1] if index is not None]
        return any(each.dtype == torch.bool or not isinstance(each, OnDevice) for each in indices)
    return op in _SYNCING


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """What goes round the dispatcher: torch.tensor(device=...), and lists or arrays as indices."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and (device := kwargs.get("device")):
            return func(*args, **kwargs | {"device": None}).to(device)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            target, index, *value = args
            if isinstance(target, OnDevice):
                index = tuple(map(_tensor, index)) if type(index) is tuple else _tensor(index)
                value = [v if torch.is_tensor(v) else target.new_full((), v) for v in value]
                args = (target, index, *value)
        return func(*args, **kwargs)


def _tensor(index):
    return torch.as_tensor(index) if type(index).__name__ in ("list", "ndarray") else index


def _watched_step(*arguments, take_step=loop.take_step):
    _in_training_step.append(True)
    try:
        return take_step(*arguments)
    finally:
        _in_training_step.pop()


@contextmanager
def active():
    with (
        _Constructors(),
        _Factories(),
        torch.autograd.set_multithreading_enabled(False),
        mock.patch.object(loop, "take_step", _watched_step),
    ):
        yield DEVICE
