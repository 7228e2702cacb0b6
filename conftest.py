"""Names that the docstring examples use."""

import pytest


@pytest.fixture(autouse=True)
def docstring_names(doctest_namespace):
    import jax
    import jax.numpy as jnp
    import numpy as np
    import numpyro
    import numpyro.distributions as dist

    import numpyro_levy as nl

    doctest_namespace.update(jax=jax, jnp=jnp, np=np, numpyro=numpyro, dist=dist, nl=nl)
