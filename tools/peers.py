"""The programs that a user would pick instead of lcnet, each set up as well as we know how."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tools.timing import Call, program

LC0 = os.environ.get("LC0", "lc0")
LC0_BACKENDS = ("onednn", "blas", "eigen")  # Best first.
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}


def export(net: Path, folder: Path) -> Path:
    """lc0's own ONNX model of a net."""
    path = folder / f"{net.name}.onnx"
    program([LC0, "leela2onnx", f"--input={net}", f"--output={path}"])()
    return path


def onnxruntime_call(model: Path, planes: np.ndarray, threads: int) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: planes}
    return lambda: session.run(None, feed)


def openvino_call(model: Path, planes: np.ndarray, threads: int, precision: str = "f32") -> Call:
    sys.modules["openvino_telemetry"] = None  # Without this module OpenVINO sends no usage data.
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape(list(planes.shape))
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer([planes], share_inputs=True, share_outputs=True)


def runtime_calls(model: Path, planes: np.ndarray, threads: int) -> dict[str, Call]:
    """The two runtimes in fp32. ONNX Runtime cannot be held to AVX2, so it sits out when OpenVINO is."""
    calls = {"OpenVINO": openvino_call(model, planes, threads)}
    if "ONEDNN_MAX_CPU_ISA" not in os.environ:
        calls["ONNX Runtime"] = onnxruntime_call(model, planes, threads)
    return calls


def module_call(model: Callable[..., Any], planes: np.ndarray, device: str = "cpu", half: bool = False) -> Call:
    """A PyTorch module, from planes in the host's memory to its outputs there."""
    import torch

    batch, dtype = torch.from_numpy(planes), torch.float16 if half else torch.float32

    @torch.inference_mode()
    def call() -> object:
        return [head.cpu() for head in model(batch.to(device).to(dtype)) if head is not None]

    return call


def lc0_backend() -> str:
    usage = program([LC0, "backendbench", "--help"])()
    return next(name for name in LC0_BACKENDS if re.search(rf"VALUES:.*\b{name}\b", usage))


def lc0_rate(net: Path, batch: int, threads: int, positions: int) -> float:
    """Positions a second. lc0's BLAS backends use one core a process, so each core gets a share of the batch."""
    backend = lc0_backend()
    processes = 1 if backend == "onednn" else min(threads, batch)
    command = [LC0, "backendbench", f"--weights={net}", f"--backend={backend}", f"--batches={positions // batch + 2}"]
    command += [f"--{end}-batch-size={batch // processes}" for end in ("start", "max")]
    runs = [subprocess.Popen(command, text=True, **PIPES) for _ in range(processes)]
    return sum(float(re.findall(r"throughput ([\d.]+)", run.communicate()[0])[-1]) for run in runs)
