"""The backends by name. Each is imported only when it is chosen."""

from importlib import import_module

from lcnet.backends.protocol import Backend, Settings
from lcnet.errors import UsageError, check_option
from lcnet.net.architecture import Architecture, Tower
from lcnet.net.net import Net

DEVICES = ("cpu", "cuda", "mps")

# Each backend's class, and the devices that it runs on. A device's default is the first backend that runs on it.
_BACKENDS = {
    "numba": ("NumbaBackend", ("cpu",)),
    "torch": ("TorchBackend", DEVICES),
    "tensorflow": ("TensorFlowBackend", ("cpu",)),
}


def choose_device(device: str, backend: str | None = None) -> str:
    """The device as given, or for "auto" the best one that this machine has and the backend runs on."""
    if device != "auto":
        return device
    if backend not in (None, "torch"):
        return "cpu"
    from lcnet.backends.torch.device import best_device

    return best_device()


def choose_backend(name: str | None, device: str) -> str:
    """The backend asked for, if it runs on the device, or the device's default. A GPU may have a number: "cuda:1"."""
    kind = choose_device(device, name).partition(":")[0] if isinstance(device, str) else device
    if kind not in DEVICES:
        raise UsageError(f"device must be one of auto, {', '.join(DEVICES)}; found {device!r}")
    able = [backend for backend, (_, devices) in _BACKENDS.items() if kind in devices]
    if name is None:
        return able[0]
    check_option("backend", name, list(_BACKENDS))
    if name not in able:
        raise UsageError(f"the {name} backend does not run on {device}; use {able[0]}")
    return name


def has_half(name: str, architecture: Architecture) -> bool:
    """Whether `half` is more than ignored by this backend on such a net."""
    return name != "numba" or not isinstance(architecture.body, Tower)


def create_backend(name: str, net: Net, settings: Settings) -> Backend:
    return getattr(import_module(f"lcnet.backends.{name}.backend"), _BACKENDS[name][0])(net, settings)
