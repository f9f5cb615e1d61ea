"""Kiln builds an ONNX model or a PyTorch module into a tuned plan, and runs it on an NVIDIA GPU or a CPU."""

from . import _native, _providers, plugins
from ._check import check
from ._context import Context
from ._device_array import DeviceArray
from ._diff import diff
from ._difference import Diff, Difference
from ._engine import Engine, build, load
from ._errors import CancelledError, Error, InputError, InternalError, MachineError
from ._network import Network, Value
from ._plan import Plan
from ._ports import Port
from ._report import Finding, Report
from .plugins import cuda_plugin, plugin

__version__ = _native.version()

__all__ = [
    "CancelledError",
    "Context",
    "DeviceArray",
    "Diff",
    "Difference",
    "Engine",
    "Error",
    "Finding",
    "InputError",
    "InternalError",
    "MachineError",
    "Network",
    "Plan",
    "Port",
    "Report",
    "Value",
    "build",
    "check",
    "cuda_plugin",
    "diff",
    "load",
    "plugin",
    "plugins",
]

# Tracebacks and pickles then hold the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

for _name in _providers.installed():
    _providers.register_provider(_name)
