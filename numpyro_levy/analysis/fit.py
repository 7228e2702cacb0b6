"""Draws together with the model that gave them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC

Sites = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of a run. Every analysis function takes this or the `MCMC` object."""

    samples: dict[str, np.ndarray]
    """Each array starts with the axes chain and draw, as do those of `stats`."""
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    model: Callable[..., Any] | None = None
    args: tuple = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    last_state: Any = None

    @classmethod
    def of(cls, mcmc: "MCMC | Fit") -> "Fit":
        if isinstance(mcmc, Fit):
            return mcmc
        if not isinstance(mcmc, MCMC):
            raise TypeError(f"`mcmc` must be an `MCMC` or a loaded fit, not {type(mcmc).__name__}.")
        if mcmc.last_state is None:
            raise ValueError("`mcmc` has no draws yet: call its `run` first.")
        draws = mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True)
        # NumPyro has no public way to read the model's arguments; ArviZ reads these two as well.
        return cls(
            *jax.device_get(draws), mcmc.sampler.model, mcmc._args, mcmc._kwargs, mcmc.last_state
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws."""
        return next(iter(self.samples.values())).shape[:2]

    def _trace(self, draw: dict[str, Any]) -> Sites:
        if self.model is None:
            raise ValueError("This needs the model and its arguments: pass them to `nl.load`.")

        def value_of(site: dict[str, Any]) -> Any:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["name"] not in draw:
                raise ValueError(f"The draws lack the model's site {site['name']!r}.")
            return draw[site["name"]]

        model = handlers.substitute(self.model, substitute_fn=value_of)
        return handlers.trace(model).get_trace(*self.args, **self.kwargs)

    @cached_property
    def sites(self) -> Sites:
        """The model's trace, for its structure and data: latent values in it are abstract."""
        sites: Sites = {}
        first = {name: draws[0, 0] for name, draws in self.samples.items()}
        jax.eval_shape(lambda draw: sites.update(self._trace(draw)), first)
        return sites

    def compile(self, read: Callable[..., Any]) -> Callable[..., Any]:
        """From arrays to `read(trace, *arrays)` at each draw, with axes chain and draw first."""
        latent = {
            name: draws.reshape(-1, *draws.shape[2:])
            for name, draws in self.samples.items()
            if self.sites.get(name, {}).get("type") == "sample"
        }

        @jax.jit
        def each_draw(latent: dict[str, Any], *arrays: Any) -> Any:
            return jax.lax.map(lambda draw: read(self._trace(draw), *arrays), latent)

        return lambda *arrays: jax.tree.map(
            lambda values: np.asarray(values).reshape(*self.shape, *values.shape[1:]),
            each_draw(latent, *arrays),
        )
