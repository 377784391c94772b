"""A pretend CUDA or MPS device. The CPU does the arithmetic, and whatever the real device would refuse is recorded.

A tensor is on the device if its storage is marked. `_Placement` answers questions about devices and moves tensors, and
`_Rules` sees every operation, backward passes included, passes the mark on, and checks it.
"""

import functools
import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.resources import files
from unittest.mock import MagicMock, patch

import torch
import yaml
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_CUDA_MOST_REDUCTION = 47  # Beyond this, CUDA's antialiased resizing runs out of shared memory.
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}


def _tensors(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(*value)
    return found


def _is_placed(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def _place(values, on_device=True):
    for tensor in _tensors(values):
        tensor.untyped_storage().on_device = on_device
    return values


@functools.cache
def _missing_on_mps():
    """Return the operations that have kernels for particular devices, but none for MPS, by torch's own table."""
    table = yaml.load((files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(), yaml.CSafeLoader)
    entries = {entry["func"].partition("(")[0]: entry for entry in table}

    def keys(entry):
        return " ".join(
            [*entry.get("dispatch", ()), *entries.get(entry.get("structured_delegate"), {}).get("dispatch", ())]
        )

    found = {name: keys(entry).replace(",", " ").split() for name, entry in entries.items()}
    return {name for name, own in found.items() if "CPU" in own and "MPS" not in own and "Composite" not in str(own)}


class Pretence:
    """The state of one pretend device. `faults` says what was wrong and where, and `operations` counts its work."""

    def __init__(self, kind):
        self.device, self.faults, self.operations = torch.device(kind, 0), set(), 0
        self.is_for_device = False  # What a call for the device makes from nothing is on the device too.
        self.tape = None  # It holds the operations of the CUDA graph that is being captured.

    def fault(self, what):
        ours = [frame for frame in traceback.extract_stack() if "ttc_tools" in frame.filename][-2:]
        self.faults.add(
            f"{what} at " + ", ".join(f"{frame.filename.rpartition('ttc_tools')[2]}:{frame.lineno}" for frame in ours)
        )

    def check_types(self, values):
        if self.device.type == "mps" and any(t.dtype in (torch.float64, torch.complex128) for t in _tensors(values)):
            self.fault("float64")
        return values

    def check_free(self, what):
        if self.tape is not None:
            self.fault(f"{what} in a CUDA graph")


class _Placement(TorchFunctionMode):
    def __init__(self, pretence):
        super().__init__()
        self._pretence = pretence

    def _moved(self, name, tensor, *arguments, **options):
        places = [
            each for each in (*arguments, options.pop("device", None)) if isinstance(each, str | torch.device | Tensor)
        ]
        target = name != "cpu" and _is_placed(tensor)
        for each in places:
            target = _is_placed(each) if isinstance(each, Tensor) else torch.device(each).type != "cpu"
        arguments = ["cpu" if isinstance(each, str | torch.device) else each for each in arguments]
        if target == _is_placed(tensor):
            return tensor.to(*arguments, **options) if name == "to" else tensor
        self._pretence.check_free("a copy between devices")
        copy = _place(tensor.clone(), False)
        copy = copy.to(*arguments, **options) if name == "to" else copy
        return self._pretence.check_types(_place(copy)) if target else copy

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options, pretence = getattr(function, "__name__", ""), dict(options or {}), self._pretence
        if (
            name == "__get__"
            and (asked := getattr(function.__self__, "__name__", "")) in ("device", "is_cpu", "is_cuda", "is_mps")
            and _is_placed(arguments[0])
        ):
            return pretence.device if asked == "device" else asked == f"is_{pretence.device.type}"
        if name in ("to", "cpu"):
            return self._moved(name, *arguments, **options)
        if name in ("numpy", "__array__", "__dlpack__") and _is_placed(arguments[0]):
            pretence.fault("NumPy given a device's tensor")
        if name in ("tolist", "tensor", "new_tensor", "as_tensor"):
            pretence.check_free("the host's values")
        if name in ("device", "_parse_to", "__get__"):
            return function(*arguments, **options)
        if (device := options.get("device")) is None:
            is_for_device = any(map(_is_placed, _tensors(arguments, *options.values())))
        else:
            is_for_device, options["device"] = torch.device(device).type != "cpu", "cpu"
        if is_for_device and options.get("generator") is not None:
            pretence.fault("the CPU's generator on the device")
        pretence.is_for_device = is_for_device
        try:
            result = function(*arguments, **options)
        finally:
            pretence.is_for_device = False
        if is_for_device and (device is not None or name in ("__deepcopy__", "new_tensor")):
            _place(result)
        return pretence.check_types(result) if is_for_device else result


class _Rules(TorchDispatchMode):
    def __init__(self, pretence):
        super().__init__()
        self._pretence = pretence

    def _check(self, name, arguments, tensors):
        pretence, stem = self._pretence, name.partition(".")[0]
        # An index may stay on the host, and a copy may cross to or from it.
        exempt = _tensors(arguments[1]) if stem in ("index", "index_put", "index_put_", "_index_put_impl_") else []
        hosted = [t for t in tensors if t.ndim and not _is_placed(t)]
        if stem != "copy_" and any(all(t is not index for index in exempt) for t in hosted):
            pretence.fault(f"{name} on mixed devices")
        if hosted or stem in _WAITING or any(index.dtype == torch.bool for index in exempt):
            pretence.check_free(name)
        if pretence.device.type == "mps" and name in _missing_on_mps():
            pretence.fault(f"{name}, which MPS lacks")
        if pretence.device.type == "cuda" and stem.endswith("2d_aa"):
            reduction = max(old / new for old, new in zip(arguments[0].shape[2:], arguments[1], strict=True))
            if reduction > _CUDA_MOST_REDUCTION:
                pretence.fault("too strong a reduction")

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        pretence, options = self._pretence, options or {}
        tensors, result = _tensors(arguments, *options.values()), operation(*arguments, **options)
        name = operation.name().removeprefix("aten::")
        if any(map(_is_placed, tensors[:1] if name == "copy_" else tensors)):
            pretence.operations += 1
            self._check(name, arguments, tensors)
            _place(result)
        elif pretence.is_for_device and not tensors:
            _place(result)
        elif torch.Tag.nondeterministic_seeded in operation.tags:
            pretence.check_free("the host's random numbers")
        if pretence.tape is not None and not operation.is_view and name != "_unsafe_view":
            pretence.tape.append((operation, arguments, options, result))
        return result


class _Graph:
    """Replays what was captured on the same memory, as a CUDA graph does."""

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            for operation, arguments, options, result in self.tape:
                for old, new in zip(_tensors(result), _tensors(operation(*arguments, **options)), strict=True):
                    if old is not new:
                        old.copy_(new)


@contextmanager
def pretending(kind):
    """Make `cuda` or `mps` the device that ttc finds, for this thread, and yield its Pretence."""
    pretence = Pretence(kind)

    @contextmanager
    def capture(graph, **_):
        graph.tape = pretence.tape = []
        try:
            yield
        finally:
            pretence.tape = None

    stand_ins = {
        "torch.cuda.device_count": lambda: int(kind == "cuda"),
        "torch.backends.mps.is_available": lambda: kind == "mps",
        "torch.cuda.CUDAGraph": _Graph,
        "torch.cuda.graph": capture,
        "ttc_tools.runtime.devices._find_cuda_problem": lambda index: None,
        "ttc_tools.training.pools._CAPACITY": {},  # A GPU's pools would take the CPU minutes to fill.
        "ttc_tools.batch.workers.count_workers": lambda *_: 1,
    }
    stand_ins |= dict.fromkeys(
        ("torch.random.fork_rng", "torch.cuda.device", "torch.cuda.stream"), lambda *_: nullcontext()
    )
    stand_ins |= dict.fromkeys(
        ("torch.cuda.Stream", "torch.cuda.current_stream", "torch.get_device_module"), MagicMock()
    )
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(_Placement(pretence))
        stack.enter_context(_Rules(pretence))
        yield pretence
