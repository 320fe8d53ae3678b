"""The compiled backend as a whole: any batch, any team of threads, any vector width."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lcnet
from lcnet.backends.numba import backend, host
from lcnet.backends.protocol import Settings, tap_names
from lcnet.backends.registry import create_backend
from lcnet.board.planes import PackedPlanes, pack_planes
from lcnet.board.policy import MoveLists
from lcnet.board.records import read_boards
from lcnet.formats.registry import write_net
from tests.board.games import random_boards
from tests.lc0 import POSITIONS, ask_lc0
from tests.nets import ARCHITECTURES, GROUPED, random_net
from tests.test_answers import HALF_LIMITS, check_answers

ROOT = Path(__file__).resolve().parents[3]
LOGIT_ROUNDING = 2e-4  # Between two fp32 implementations, on logits and hidden layers that reach about 10.
PLANES = (np.random.default_rng(0).random((70, 112, 8, 8)) < 0.05).astype(np.float32)


def tiny(name, **settings):
    return create_backend("numba", random_net(ARCHITECTURES[name]), Settings(**settings))


@pytest.mark.parametrize("name", [*ARCHITECTURES, "grouped"])
def test_every_layer_matches_torch(name):
    net = random_net(ARCHITECTURES.get(name, GROUPED))
    ours, witness, taps = (
        *(create_backend(kind, net, Settings()) for kind in ("numba", "torch")),
        tap_names(net.architecture),
    )
    expected = witness.activations(PLANES[:27], taps)
    for batch in (1, 3, 27):
        for tap, found in ours.activations(PLANES[:batch], taps).items():
            assert_allclose(found, expected[tap][:batch], atol=LOGIT_ROUNDING, err_msg=f"{tap}, batch {batch}")


@pytest.mark.parametrize("name", ["text", "se", "odd-width", "transformer"])
def test_picked_logits_equal_the_whole_heads(name):
    """Each position lists every seventh logit, so that all of them are tried."""
    listed = [np.arange(row, 1858, 7, dtype=np.int16) for row in range(7)] * 4
    net, packed = tiny(name), pack_planes(*read_boards(random_boards(28, seed=0)), 1, "fen_only")
    whole = net.forward(packed.unpacked()).policy_logits
    for batch in (1, 3, 28):
        wanted = MoveLists(np.cumsum([0, *map(len, listed[:batch])]), None, np.concatenate(listed[:batch]), [])
        found = net.forward_legal(PackedPlanes(packed.masks[:batch], packed.values[:batch]), wanted).policy_logits
        expected = np.concatenate([whole[row, listed[row]] for row in range(batch)])
        assert_allclose(found, expected, atol=LOGIT_ROUNDING)


@pytest.mark.parametrize("threads", [1, 2, 3, 8, 32])
@pytest.mark.parametrize("name", ["moves-left", "transformer-multihead"])
def test_any_team_gives_the_same_answers_for_any_batch(monkeypatch, name, threads):
    """More threads than this machine has cores also shows that a thread without a core holds nothing up for long."""
    expected = tiny(name, threads=1).forward(PLANES)
    monkeypatch.setattr(backend, "usable_cores", lambda: threads)
    net = tiny(name)
    for batch in (*range(1, 14), 25, 33, 70):
        for found, whole in zip(net.forward(PLANES[:batch]), expected, strict=True):
            assert_allclose(found, whole[:batch], atol=LOGIT_ROUNDING)


def test_callers_on_several_threads_keep_their_own_answers():
    nets = [tiny("se"), tiny("transformer-smolgen")]
    jobs = [(nets[index % 2], PLANES[index : index + 1 + index % 9]) for index in range(60)]
    expected = [net.forward(planes).policy_logits for net, planes in jobs]
    with ThreadPoolExecutor(6) as pool:
        for found, alone in zip(pool.map(lambda job: job[0].forward(job[1]), jobs * 5), expected * 5, strict=True):
            assert_allclose(found.policy_logits, alone, atol=LOGIT_ROUNDING)


def test_ctrl_c_as_a_helper_starts_leaves_no_twin_and_frees_the_team(monkeypatch):
    members = []

    def start(thread):
        members.append(thread._args[0])
        if len(members) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(backend, "usable_cores", lambda: 5)
    monkeypatch.setattr(threading.Thread, "start", start)
    net = tiny("se")
    with pytest.raises(KeyboardInterrupt):
        net.forward(PLANES)
    assert_allclose(net.forward(PLANES).value, tiny("se", threads=1).forward(PLANES).value, atol=LOGIT_ROUNDING)
    assert members == [1, 2, 3, 4]


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("name", ["odd-width", "attention-policy", "transformer-odd-width", "transformer-dense"])
def test_nan_spreads_to_no_other_position_and_no_later_call(name, half):
    net, planes = tiny(name, half=half), PLANES[:7].copy()
    expected = net.forward(planes).policy_logits
    net.forward(np.full_like(PLANES, np.nan))
    planes[2, 0, 0, 0] = np.nan
    found = net.forward(planes)
    assert np.isnan(found.value[2])
    assert_array_equal(np.delete(found.policy_logits, 2, 0), np.delete(expected, 2, 0))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_go_on():
    net = tiny("se")
    expected = net.forward(PLANES).value
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(net.forward(PLANES).value, expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_idle_threads_go_to_sleep(net_file):
    script = """
import sys, time, chess, lcnet
lcnet.load(sys.argv[1]).evaluate_many([chess.Board()] * 50)
for _ in range(100):
    before = time.process_time()
    time.sleep(0.2)
    if time.process_time() - before < 0.002:
        sys.exit(0)
sys.exit("still busy")"""
    subprocess.run([sys.executable, "-c", script, net_file("se")], check=True)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, tmp_path, files, quota):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert host.usable_cores(tmp_path) == quota


def test_half_meets_its_limit_when_a_few_channels_are_100_times_the_rest(tmp_path):
    """As in real transformers, the layers that read the large channels give them small weights."""
    base = ARCHITECTURES["transformer-smolgen"]
    net = random_net(replace(base, body=replace(base.body, ffn_activation="relu")))
    for index in range(2):
        for writer, reader in [("attention.value", "attention.output"), ("ffn.dense1", "ffn.dense2")]:
            for tensor in ("weight", "bias"):
                net.tensors[f"encoders.{index}.{writer}.{tensor}"][:3] *= 100
            net.tensors[f"encoders.{index}.{reader}.weight"][:, :3] /= 100
        net.tensors[f"encoders.{index}.norm1.weight"][:2] *= 100
        net.tensors[f"encoders.{index}.ffn.dense1.weight"][:, :2] /= 100
    write_net(net, path := tmp_path / "outliers.pb")
    check_answers(lcnet.load(path, half=True), POSITIONS, ask_lc0(path, POSITIONS), HALF_LIMITS)


@pytest.mark.skipif(host.LANES < 8, reason="needs an x86 CPU with AVX2")
@pytest.mark.parametrize(("cpu", "features", "lanes"), [("haswell", "+avx2,+fma", 8), ("x86-64", "+sse2", 4)])
def test_narrower_vectors_pass_the_same_tests(tmp_path, cpu, features, lanes):
    """Four lanes are also what Arm has."""
    target = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    script = f"""
import sys, pytest
from lcnet.backends.numba.host import LANES
assert LANES == {lanes}
sys.exit(pytest.main(["-q", "-x", "-k", "test_kernels or (tiny_nets and numba)", *sys.argv[1:]]))"""
    tests = ["tests/backends/numba/test_kernels.py", "tests/test_answers.py", f"--basetemp={tmp_path}"]
    run = subprocess.run([sys.executable, "-c", script, *tests], env=target, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
