"""Options for the programs that are ours to compile. They cannot go on a nested `jit`."""

import os
from typing import Any

import jax

from numpyro_levy.mcmc.arithmetic import OLD_EMITTERS

UNHELPFUL_PASSES = (
    "simplify-while-loops",
    "while-loop-invariant-code-motion",
    "while-loop-constant-sinking",
)
"""They are slow to run, and gain nothing here."""


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(level: int) -> dict[str, Any]:
    """On a CPU these more than halve the time to compile."""
    if not is_cpu():
        return {}
    options = {
        "xla_backend_optimization_level": level,
        "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 8),
        "xla_disable_hlo_passes": ",".join(UNHELPFUL_PASSES),
        "xla_cpu_prefer_vector_width": 512,  # a fifth faster where the CPU has such registers
    }
    return options | ({"xla_cpu_use_fusion_emitters": False} if OLD_EMITTERS else {})
