"""The GPU bundle's driver, on the CPU and on the simulated GPU."""

import os
import re
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT, SIM

needs_simulator = pytest.mark.skipif(not (SIM / "darknet").exists(), reason="the simulator needs CUDA's headers")


@pytest.fixture
def run_bundle(data_root, tmp_path):
    """Runs the driver over a build directory, in place of the bundle's three builds. Returns its status and report."""

    def run(build, *args, **variables):
        for name, target in ("native", build), ("ptx75", build), ("shared", data_root):
            (tmp_path / name).symlink_to(target)
        command = [sys.executable, "-B", ROOT / "tests/gpu_bundle/main.py", "--root", tmp_path, "--quick", *args]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.DEVNULL, check=False
        )
        return result.returncode, (tmp_path / "gpu-report.txt").read_text()

    return run


def get_stage_statuses(report):
    return dict(re.findall(r"^(\w+): (passed|skipped|FAILED),", report, re.MULTILINE))


def test_the_checks_pass_on_the_cpu(run_bundle):
    status, report = run_bundle(BUILD, "--device", "cpu")
    passed = dict.fromkeys(["selftest", "conformance", "boxes", "training", "timing"], "passed")
    assert get_stage_statuses(report) == passed | dict.fromkeys(["sanitizer", "sm_75", "sm_86"], "skipped")
    for command in "train", "map":
        assert re.search(rf"detector {command} .* images/s with 4 threads.* images/s with 16 threads", report)
    assert status == 0


@needs_simulator
def test_a_failed_stage_is_reported_and_later_stages_run(run_bundle):
    status, report = run_bundle(SIM, "selftest", "boxes", NIGHTJAR_SIM="arch=75,wrong_mma=1")
    assert get_stage_statuses(report) == {"selftest": "FAILED", "boxes": "passed"}
    assert re.search(r"===== selftest, half: FAILED\n\$ .*selftest", report)
    assert status == 1


@needs_simulator
def test_the_timeout_kills_every_check(run_bundle):
    status, report = run_bundle(SIM, "sm_75", "--timeout", "0.2", NIGHTJAR_SIM="arch=75")
    assert "killed at the timeout" in report
    assert "0 passed" in report
    assert status == 1


@needs_simulator
def test_a_machine_without_a_gpu_fails(run_bundle):
    status, report = run_bundle(SIM, NIGHTJAR_SIM="devices=0")
    assert "there is no GPU to test" in report
    assert status == 1
