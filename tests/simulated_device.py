"""A torch device that computes on the CPU and records what CUDA would refuse.

Importing this module registers a backend for the rest of the process, so use it in a subprocess.
"""

import re
import sys
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
torch.simulated.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE, CPU = torch.device("simulated", 0), torch.device("cpu")
INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
MATMUL_OPERATORS = {"mm", "addmm", "bmm", "mv", "dot"}
# On CUDA these read a value, a status or the size of their result on the host.
BLOCKING_OPERATORS = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"),
    *("_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_svdvals", "linalg_eigvalsh"),
    *("nonzero", "masked_select", "_unique2", "unique_dim", "bincount"),
}
violations = set()
blocking_operations = Counter()


def record_violation(description):
    violations.add(add_location(description))


def record_blocking_operation(name):
    blocking_operations[add_location(name)] += 1


def add_location(description):
    """Prefix `description` with the innermost line of covary on the stack."""
    locations = (
        f"{'/'.join(path.parts[-2:])}:{line}"
        for frame, line in traceback.walk_stack(sys._getframe(1))
        if frame.f_globals.get("__name__", "").startswith("covary")
        for path in [Path(frame.f_code.co_filename)]
    )
    return f"{next(locations, 'outside covary')}: {description}"


class SimulatedTensor(torch.Tensor):
    """A tensor on `DEVICE`, whose values are in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        layout = {}
        if host.layout == torch.strided:
            layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=DEVICE, **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run_operator(operator, args, kwargs or {})

    # With these two, `Module.to` swaps parameters in place, as it does for a GPU.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return SimulatedTensor(tensors["host"])

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "data":
            self.host = value.host

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if vars(self).get("_is_param") else copy

    def __repr__(self):
        return f"SimulatedTensor({self.host})"

    def __format__(self, specification):
        return format(self.host, specification)

    def tolist(self):
        record_blocking_operation("tolist")
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            record_violation("conversion to NumPy without cpu()")
        return self.detach().cpu().numpy()

    # torch builds tensors from Python indices and values below the dispatcher, on the device.
    def __getitem__(self, index):
        return super().__getitem__(convert_index(index))

    def __setitem__(self, index, value):
        if not torch.is_tensor(value):
            value = torch.tensor(value, dtype=self.dtype, device=DEVICE)
        super().__setitem__(convert_index(index), value)

    def new_tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype or self.dtype, device=DEVICE)


def convert_index(index):
    if isinstance(index, tuple):
        return tuple(map(convert_index, index))
    if isinstance(index, list) and not index:  # NumPy would make it a float array
        return torch.empty(0, dtype=torch.int64)
    return torch.from_numpy(np.array(index)) if isinstance(index, list | np.ndarray) else index


def is_host_array(value):
    """CUDA accepts zero-dimensional CPU tensors as scalars."""
    return torch.is_tensor(value) and not isinstance(value, SimulatedTensor) and value.ndim > 0


def check_operands(name, args, kwargs):
    may_mix_devices = re.fullmatch(r"copy_|_to_copy|new_.*|.*_like", name)
    if name in INDEXING_OPERATORS:  # CPU indices are allowed into a device tensor
        if not isinstance(args[0], SimulatedTensor) or any(map(is_host_array, args[2:3])):
            record_violation(f"{name} mixes devices")
    elif not may_mix_devices and any(map(is_host_array, tree_leaves((args, kwargs)))):
        record_violation(f"{name} mixes devices")
    if kwargs.get("generator") is not None:
        record_violation(f"{name} uses a CPU generator")
    if name in MATMUL_OPERATORS and not args[0].is_floating_point():
        record_violation(f"{name} has integer operands")


def is_blocking(name, args, kwargs, is_transfer):
    if name in INDEXING_OPERATORS:  # a mask is converted by `nonzero`, and a CPU index is uploaded
        indices = [index for index in args[1] if index is not None]
        return any(index.dtype == torch.bool or is_host_array(index) for index in indices)
    if name == "copy_":
        is_transfer = args[0].device != args[1].device and args[1].ndim > 0
    return name in BLOCKING_OPERATORS or (is_transfer and not kwargs.get("non_blocking"))


def run_operator(operator, args, kwargs):
    """Check an operator's operands, run it on the CPU, and wrap results that are on `DEVICE`."""
    operands = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    reads_device = any(isinstance(operand, SimulatedTensor) for operand in operands)
    target = kwargs.get("device")
    writes_device = reads_device if target is None else target.type == DEVICE.type
    if not (reads_device or writes_device):
        return operator(*args, **kwargs)
    name = operator.overloadpacket.__name__
    check_operands(name, args, kwargs)
    if is_blocking(name, args, kwargs, name == "_to_copy" and reads_device != writes_device):
        record_blocking_operation(name)
    args, kwargs = tree_map_only(SimulatedTensor, lambda tensor: tensor.host, (args, kwargs))
    result = operator(*args, **(kwargs | {"device": CPU} if target else kwargs))
    mutated = {id(getattr(operand, "host", operand)): operand for operand in operands}

    def wrap_output(host):
        if not (operator._schema.is_mutable and id(host) in mutated):
            return SimulatedTensor(host)
        operand = mutated[id(host)]
        if (operand.shape, operand.stride()) != (host.shape, host.stride()):
            operand.data = SimulatedTensor(host)
        return operand

    return tree_map_only(torch.Tensor, wrap_output, result) if writes_device else result


class SimulatedDeviceMode(TorchDispatchMode):
    """Intercepts factories and transfers, which have no operand on the device."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run_operator(operator, args, kwargs or {})


def run_rnn(function, sequences, *args):
    """Run an RNN on the CPU, which lacks the fused cells that torch uses for other devices."""
    if not isinstance(sequences, SimulatedTensor):
        return function(sequences, *args)
    is_packed = isinstance(args[3], bool)  # `has_biases`, which follows the extra batch sizes
    is_training = args[-2 if is_packed else -3]
    check_operands("rnn", args[is_packed:], {})  # batch sizes belong on the CPU
    outputs = function(*tree_map_only(torch.Tensor, torch.Tensor.cpu, (sequences, *args)))
    if outputs[0].requires_grad and not is_training:
        outputs[0].register_hook(lambda _: record_violation("cuDNN RNN backward in eval mode"))
    return tuple(output.to(DEVICE) for output in outputs)


def construct_then_move(constructor, *args, device=None, **kwargs):
    return constructor(*args, **kwargs).to(device)


@contextmanager
def simulate_device():
    """Make `device="auto"` select `DEVICE` in covary."""
    from covary.utils import device as device_module

    original = device_module.select_device

    def select_device(name):
        return DEVICE if str(name) in ("auto", str(DEVICE)) else original(name)

    class UnfusedAdamW(torch.optim.AdamW):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs | {"fused": False, "foreach": False})

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("covary") and vars(module).get("select_device") is original:
                stack.enter_context(patch.object(module, "select_device", select_device))
        for name in ("tensor", "as_tensor"):
            constructor = partial(construct_then_move, getattr(torch, name))
            stack.enter_context(patch.object(torch, name, constructor))
        for name in ("lstm", "gru"):
            rnn = partial(run_rnn, getattr(torch._VF, name))
            stack.enter_context(patch.object(torch._VF, name, rnn))
        stack.enter_context(patch.object(torch.optim, "AdamW", UnfusedAdamW))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(SimulatedDeviceMode())
        yield
