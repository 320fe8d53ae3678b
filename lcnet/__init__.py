"""Run, convert and cross-check Leela Chess Zero networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lcnet.errors import LcnetError
from lcnet.submodules import submodule

if TYPE_CHECKING:
    from lcnet.backends.protocol import Output
    from lcnet.backends.torch.model import LeelaModel
    from lcnet.bulk.tables import score
    from lcnet.catalogue import read_weights_file
    from lcnet.evaluator import Evaluation, Evaluator, load

__all__ = ["Evaluation", "Evaluator", "LcnetError", "LeelaModel", "Output", "load", "read_weights_file", "score"]

# Each name is imported on first use, so that `import lcnet` loads no framework.
_HOMES = {
    "Evaluation": "evaluator",
    "Evaluator": "evaluator",
    "LeelaModel": "backends.torch.model",
    "Output": "backends.protocol",
    "load": "evaluator",
    "read_weights_file": "catalogue",
    "score": "bulk.tables",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        return submodule(__name__, name)
    return getattr(import_module(f"lcnet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
