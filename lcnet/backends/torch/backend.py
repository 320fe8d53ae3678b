"""The torch backend: the runner answers, and a `LeelaModel` shows its layers."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from lcnet.backends.protocol import Backend, Output, Settings, tap_names
from lcnet.backends.torch.device import exact_and_tuned, find_device, needing_memory
from lcnet.backends.torch.model import LeelaModel, as_tensor
from lcnet.backends.torch.runner.lanes import SIZES, move_room
from lcnet.backends.torch.runner.runner import Runner
from lcnet.board.planes import PackedPlanes
from lcnet.board.policy import MoveLists
from lcnet.errors import LcnetError
from lcnet.net.net import Floats, Net


class TorchBackend(Backend):
    """Beside the common taps, `activations` takes the name of any module, such as "encoders.0.attention.softmax"."""

    largest_batch = SIZES[-1]

    def __init__(self, net: Net, settings: Settings) -> None:
        self._net, self._settings, self._device = net, settings, find_device(settings.device)
        with needing_memory("this net"):
            self.runner = Runner(net, self._device, settings.half, settings.threads)
        self._hooking = threading.Lock()  # A hook would see another thread's batch.
        if self._device.type != "cpu":
            self.best_batch = 256
            self.batches_out = len(self.runner.lanes) + 1  # One more is being encoded or ranked.

    def forward(self, planes: Floats) -> Output[Floats]:
        with needing_memory(f"a batch of {len(planes)}"):
            return self.runner.forward(planes)

    def forward_legal(self, planes: PackedPlanes, moves: MoveLists) -> Output[Floats]:
        count = len(planes.masks)
        if len(moves.indices) > move_room(count):
            return super().forward_legal(planes, moves)
        with needing_memory(f"a batch of {count}"):
            return self.runner.forward_legal(planes, moves)

    def prepare(self) -> None:
        with needing_memory(f"a batch of {self.largest_batch}"):
            self.runner.prepare()

    @cached_property
    def _model(self) -> LeelaModel:
        return LeelaModel.from_checked_net(
            self._net.folded(), train=False, device=str(self._device), half=self._settings.half, share=True
        )

    def activations(self, planes: Floats, layers: Sequence[str]) -> dict[str, Floats]:
        found: dict[str, Floats] = {}

        def record(name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
            found[name] = output.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()

        net = self._net.architecture
        with self._hooking, needing_memory(f"a batch of {len(planes)}"), ExitStack() as hooks:
            model = self._model
            modules = dict(model.named_modules())
            modules |= {"policy": model.policy[net.policy.name], "value": model.value[net.value.name]}
            for name in modules.keys() & set(layers) - {""}:
                hooks.enter_context(modules[name].register_forward_hook(partial(record, name)))
            with torch.inference_mode(), exact_and_tuned(self._settings.threads):
                model(as_tensor(planes).to(self._device))
        if missing := [name for name in layers if name not in found]:
            raise LcnetError(
                f"this net runs no layer called {missing[0]!r}; choose from {', '.join(tap_names(net))}, "
                "or name a module inside one of them"
            )
        return {name: found[name] for name in layers}
