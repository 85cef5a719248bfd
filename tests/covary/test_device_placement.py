"""Device placement, checked without a GPU on the device of tests/simulated_device.py."""

import json
import os
import subprocess
import sys

import device_worker
import pytest


def test_no_method_mixes_devices_and_no_training_step_blocks(tmp_path):
    command = [sys.executable, device_worker.__file__, tmp_path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=environment, check=True, timeout=600)
    failures = json.loads((tmp_path / "failures.json").read_text())
    assert failures.pop("control") == [
        "outside covary: add mixes devices",
        "outside covary: conversion to NumPy without cpu()",
        "outside covary: cuDNN RNN backward in eval mode",
    ]
    assert failures.keys() == device_worker.CASES.keys()
    if report := [f"{name}: {line}" for name, lines in failures.items() for line in lines]:
        pytest.fail("\n".join(report))
    blocking = json.loads((tmp_path / "blocking.json").read_text())
    assert any("svd" in operation for operation in blocking.pop("control"))
    assert blocking == {name: [] for name in blocking}
