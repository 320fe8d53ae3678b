"""`train`: from files and options to a trained net's file."""

import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lcnet.backends.torch.device import exact_and_tuned, find_device, needing_memory
from lcnet.catalogue import open_net
from lcnet.errors import LcnetError, located
from lcnet.files import StrPath, refuse_overwriting
from lcnet.formats.registry import HDF5, format_for, write_net
from lcnet.net.config import read_config
from lcnet.net.net import Net
from lcnet.training.checkpoint import Checkpoint, read_checkpoint
from lcnet.training.dataset import Dataset
from lcnet.training.display import Display
from lcnet.training.initialise import copy_by_name, random_model
from lcnet.training.learner import Learner, Score
from lcnet.training.loop import run_steps
from lcnet.training.plan import FINE_TUNING_RATE, FROM_SCRATCH_RATE, Plan, option_name


class Outcome(NamedTuple):
    """The held-out scores, if there are any, of the first net and of the one written, which is `best_step`'s."""

    before: Score | None
    after: Score | None
    best_step: int
    steps: int
    skipped: int  # Bad games and files.


def train(
    data: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    init: StrPath | None = None,
    config: StrPath | None = None,
    checkpoint: StrPath | None = None,
    resume: bool = False,
    force: bool = False,
    device: str = "cpu",
    threads: int | None = None,
    display: Display | None = None,
    **options: Any,
) -> Outcome:
    """Train on PGN files, chunks, tars or folders of them, and write the best net. `options` are `Plan`'s fields."""
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    output, display, plan = Path(output).expanduser(), display or Display(), Plan(**options)
    path = Path(checkpoint).expanduser() if checkpoint else checkpoint_for(output)
    if "epochs" in options and "steps" in options:
        raise LcnetError("give either --epochs or --steps, not both")
    find_device(device)
    _check_targets(output, path, [*paths, config], force, resume)

    missing: list[str] = []
    state = read_checkpoint(path) if resume else None
    if state:
        with located(path):
            _check_same_plan(state.plan, plan, options)
            if (init or config) and _fingerprint(_start(init, config, state.plan.seed, Display())[0]) != state.start:
                raise LcnetError("this run started from another net; leave out --init and --config")
        net, plan = state.net, state.plan
    else:
        net, missing = _start(init, config, plan.seed, display)
        Learner(net, plan, [])  # A pattern that matches nothing should not wait until the data has been read.
    _check_writable(net, output)

    dataset = Dataset(paths, net.architecture.input_format, plan, lambda n: display.advance(f"{n:,} games read", n))
    display.say(
        f"Games to learn from: {dataset.games:,} ({dataset.positions:,} positions). "
        f"Held out: {dataset.held_out_games:,} ({len(dataset.held_out):,} positions)."
    )
    if state is None:
        state = _first_state(net, missing, plan, dataset)
    elif state.data != dataset.fingerprint:
        raise LcnetError(f"{path}: this run learned from other games; give the same files in the same order")
    else:
        display.say(f"Going on after step {state.step:,} of {state.steps:,}.")

    with exact_and_tuned(threads), needing_memory(f"a batch of {plan.batch_size}"):
        run_steps(state, dataset, path, device, display)
    write_net(_with_notes(state), output)
    return Outcome(state.before, state.best, state.best_step, state.steps, dataset.skipped)


def checkpoint_for(output: Path) -> Path:
    """Such as me.checkpoint.h5 for me.pb.gz."""
    suffix = next(suffix for suffix in format_for(output).suffixes if output.name.lower().endswith(suffix))
    return output.with_name(f"{output.name[: -len(suffix)]}.checkpoint{HDF5.suffixes[0]}")


def _start(init: StrPath | None, config: StrPath | None, seed: int, display: Display) -> tuple[Net, list[str]]:
    """The net to start from, and the names of its random tensors."""
    if config is None:
        return open_net(init), []
    model = random_model(read_config(config), seed)
    if init is None:
        return model.to_net(), list(model.state_dict())
    source = open_net(init)
    with located(init):
        names = copy_by_name(model, source)
        if not names.copied:
            raise LcnetError(f"this net shares no tensor with the model of {config}")
    display.say(f"Copied {len(names.copied):,} tensors from {init}.")
    for what, listed in (f"Missing from {init}, so random", names.missing), (f"Unused in {init}", names.unused):
        if listed:
            display.say(f"{what}: {', '.join(listed)}")
    return model.to_net(), names.missing


def _first_state(net: Net, missing: list[str], plan: Plan, dataset: Dataset) -> Checkpoint:
    new_norms = [name.removesuffix(".running_var") for name in missing if name.endswith(".running_var")]
    is_mostly_new = 2 * len(missing) > len(net.tensors)
    rate = plan.learning_rate or (FROM_SCRATCH_RATE if is_mostly_new else FINE_TUNING_RATE)
    steps = plan.count_steps(dataset.positions)
    return Checkpoint(net, {}, net, plan, dataset.fingerprint, _fingerprint(net), new_norms, steps, rate)


def _with_notes(state: Checkpoint) -> Net:
    """The best net, with training notes that tell of this run and not of the net that it started from."""
    if not state.best_step:
        return state.best_net
    notes = {"training_steps": min(state.best_step, 2**32 - 1), "learning_rate": state.peak_rate}
    if state.best:
        notes["accuracy"] = 100 * state.best.accuracy
    return replace(state.best_net, metadata={**state.best_net.metadata, "training": notes})


def _fingerprint(net: Net) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for tensor in net.tensors.values():
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def _check_same_plan(kept: Plan, asked: Plan, options: Mapping[str, Any]) -> None:
    for name in options:
        if (before := getattr(kept, name)) != (now := getattr(asked, name)):
            had = "no value" if before is None else repr(before)
            raise LcnetError(f"this run has {had} for {option_name(name)}, not {now!r}; --init starts another from it")


def _check_targets(output: Path, checkpoint: Path, inputs: list[StrPath | None], force: bool, resume: bool) -> None:
    if output.resolve() == checkpoint.resolve():
        raise LcnetError(f"{output}: the net and the checkpoint need different names")
    for target in (output, checkpoint):
        if not target.parent.is_dir() or target.is_dir():
            raise LcnetError(f"{target}: cannot write: {'it is a folder' if target.is_dir() else 'no such folder'}")
        refuse_overwriting(target, inputs)
    if not os.access(output.parent, os.W_OK):
        raise LcnetError(f"{output}: cannot write: the folder is read-only")
    if resume and not checkpoint.exists():
        raise LcnetError(f"{checkpoint}: there is no checkpoint to resume; leave out --resume to start the run")
    if output.exists() and not force and not (resume and checkpoint == checkpoint_for(output)):
        raise LcnetError(f"{output}: the file exists; add --force to replace it")
    if checkpoint.exists() and not (force or resume):
        raise LcnetError(
            f"{checkpoint}: the checkpoint exists; add --resume to go on from it, or --force to start again"
        )


def _check_writable(net: Net, output: Path) -> None:
    """Find out now, and not after the run, whether the output's format can hold this kind of net."""
    kind = format_for(output)
    with located(output), tempfile.TemporaryFile() as file:
        kind.module.write(net, file)
