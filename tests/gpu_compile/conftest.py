"""XLA's real GPU compiler, on a machine without a GPU. Only `make test-gpu-compile` runs this.

JAX has no public way to compile for a GPU that is absent, so this uses private names. If they move,
or the plugin or the toolkit is missing, the tests fail.
"""

import importlib.util
import os
from pathlib import Path

import pytest

(toolkit,) = importlib.util.find_spec("nvidia.cu13").submodule_search_locations
os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={toolkit}"
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


@pytest.fixture(scope="session")
def a100():
    from jax._src import xla_bridge

    xla_bridge._discover_and_register_pjrt_plugins()
    limits = Path(__file__).with_name("a100.txtpb").read_text()
    topology = xla_bridge._topology_factories["cuda"]("", target_config=limits, topology="1x1x1")
    return topology._make_compile_only_devices()[0]
