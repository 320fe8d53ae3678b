"""From files and the names of backends to the sides that are compared."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from lcnet.backends.protocol import Settings
from lcnet.backends.registry import choose_backend, choose_device, create_backend, has_half
from lcnet.backends.tensorflow.backend import TensorFlowBackend
from lcnet.backends.tensorflow.process import TensorFlowProcess
from lcnet.bulk.batches import Batch
from lcnet.catalogue import open_net
from lcnet.errors import UsageError
from lcnet.files import StrPath
from lcnet.net.net import Net
from lcnet.parity.comparison import FILES, FP32, HALF, Comparison, Side, compare
from lcnet.parity.positions import hard_positions

WITNESS = "tensorflow"


def check_parity(
    path: StrPath | None,
    *,
    against: StrPath | None = None,
    backends: Sequence[str] | None = None,
    settings: Settings | None = None,
    batches: Iterable[Batch] | None = None,
    policy_head: str | None = None,
    value_head: str | None = None,
) -> list[Comparison]:
    """Hold each backend to a reference: TensorFlow if it is listed, else the first, in fp32 on the CPU.

    With `against`, the reference runs `path` and the backends run that other file.
    """
    settings = settings or Settings()
    settings = replace(settings, device=choose_device(settings.device))
    exact = replace(settings, device="cpu", half=False)
    reference, candidates = _choose_backends(backends, settings, two_files=against is not None)

    with ExitStack() as cleanup:

        def start_process() -> TensorFlowProcess:
            return cleanup.enter_context(closing(TensorFlowProcess(settings.tensorflow_python)))

        def create_side(name: str, file: StrPath | None, net: Net, how: Settings) -> Side:
            backend = (
                TensorFlowBackend(net, how, processes.pop()) if name == WITNESS else create_backend(name, net, how)
            )
            label = name + (" (half)" if how.half else "") + (f" on {how.device}" if how.device != "cpu" else "")
            return Side(label if against is None else f"{file or 'starter'} with {label}", net.architecture, backend)

        # TensorFlow is started first and used last, so that its import overlaps all else.
        processes = [start_process() for name in (reference, *candidates) if name == WITNESS]
        net = open_net(path).choose_heads(policy_head, value_head)
        other = net if against is None else open_net(against).choose_heads(policy_head, value_head)
        if settings.half:
            candidates = _with_half(candidates, other, is_named=bool(backends))
        batches = [hard_positions()] if batches is None else batches
        sides = [create_side(name, against or path, other, settings) for name in candidates]
        limits = HALF if settings.half else FP32 if against is None else FILES
        return compare(create_side(reference, path, net, exact), sides, batches, limits)


def compare_nets(
    reference: Net, candidate: Net, settings: Settings | None = None, batches: Iterable[Batch] | None = None
) -> Comparison:
    """How one net's answers differ from another's, by default on the hard positions."""
    settings = settings or Settings()
    backend = choose_backend(None, settings.device)
    one, other = (
        Side(backend, net.architecture, create_backend(backend, net, settings)) for net in (reference, candidate)
    )
    return compare(one, [other], [hard_positions()] if batches is None else batches, FILES)[0]


def _with_half(candidates: list[str], net: Net, is_named: bool) -> list[str]:
    """A backend that would run in fp32 must not pass as a test of `half`."""
    able = [name for name in candidates if has_half(name, net.architecture)]
    if not able or (is_named and able != candidates):
        raise UsageError("the numba backend runs a tower in fp32, so it has no half to check; use --backends torch")
    return able


def _choose_backends(names: Sequence[str] | None, settings: Settings, two_files: bool) -> tuple[str, list[str]]:
    is_exact = settings.device == "cpu" and not settings.half
    if not names:
        usual = choose_backend(None, settings.device)
        names = [usual] if two_files else [WITNESS, "torch", usual]
    reference = choose_backend(WITNESS if WITNESS in names else names[0], "cpu")
    # The reference is a candidate too where that is a different computation.
    repeats = two_files if is_exact else reference != WITNESS
    candidates = [
        choose_backend(name, settings.device) for name in dict.fromkeys(names) if repeats or name != reference
    ]
    if not candidates:
        raise UsageError(f"there is nothing to compare {reference} with; name a second backend")
    return reference, candidates
