"""What lets XLA and minxla compile for H100s on equal terms, with no GPU."""

import os
import sysconfig
from pathlib import Path
from typing import Any

from jax.experimental import topologies

GPUS_PER_MACHINE = 8


def devices(count: int = 1) -> list[Any]:
    """Devices that XLA can plan for. More than a machine has must fill whole machines."""
    config = Path(__file__).with_suffix(".txtpb").read_text()
    each = min(count, GPUS_PER_MACHINE)
    topology = f"1x{count // each}x{each}"
    cards = topologies.get_topology_desc("h100", "cuda", target_config=config, topology=topology)
    return list(cards.devices)


def share_ptxas() -> None:
    """Has minxla assemble with the ptxas that XLA uses."""
    os.environ["MINXLA_PTXAS"] = f"{sysconfig.get_path('purelib')}/nvidia/cuda_nvcc/bin/ptxas"
