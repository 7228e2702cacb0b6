"""Draws together with the model that gave them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC

from numpyro_levy.inputs.observations import bind
from numpyro_levy.inputs.on_domain import on_domain
from numpyro_levy.laws.parameters import is_traced
from numpyro_levy.measures import unwrap
from numpyro_levy.measures.sites import Sites, count_name, log_terms, sample_sites
from numpyro_levy.models.function import functions_in
from numpyro_levy.models.rates import Events, Intensity
from numpyro_levy.results.migrations import added_sites
from numpyro_levy.results.state import Moves, leaves_by_path, moves_in, rebuild

TRACED = ("sites", "_seen_rows")
"""What a fit has learnt by tracing its model, which holds for fewer of its draws too."""


def observed_sites(sites: Sites) -> Sites:
    return {name: site for name, site in sample_sites(sites).items() if site["is_observed"]}


def measures_in(sites: Sites) -> dict[str, Any]:
    """The random measure of each site that has one."""
    measures = {name: unwrap(site["fn"]) for name, site in sample_sites(sites).items()}
    return {name: measure for name, measure in measures.items() if measure is not None}


def unchecked_intensities(sites: Sites) -> list[Intensity]:
    laws = (on_domain(site["fn"]) for site in observed_sites(sites).values())
    return [
        law.intensity for law in laws if isinstance(law, Events) and not law.intensity._is_checked
    ]


def evenly_spaced(size: int, most: int) -> np.ndarray:
    """At most `most` indices below `size`, the last among them."""
    return np.linspace(size - 1, 0, min(size, most)).round().astype(int)[::-1]


def joined(parts: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Runs one after another. A table of atoms gets as many rows as it has in any of them."""

    def join(runs: list[np.ndarray]) -> np.ndarray:
        if len(runs) == 1:
            return runs[0]
        shape = np.max([draws.shape for draws in runs], 0)
        ends = np.cumsum([draws.shape[1] for draws in runs])
        whole = np.zeros((shape[0], ends[-1], *shape[2:]), np.result_type(*runs))
        for end, draws in zip(ends, runs, strict=True):
            whole[:, end - draws.shape[1] : end, *map(slice, draws.shape[2:])] = draws
        return whole

    return {name: join([part[name] for part in parts]) for name in parts[0] if name in parts[-1]}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of a run. Every analysis function takes this or the `MCMC` object.

    `nl.run` and `nl.load` return one. To use other draws, or the same draws with other data, build
    one as `nl.Fit(samples, model=model, args=(x, y))`.

    >>> nl.Fit.of(mcmc).get_samples()["sigma"].shape
    (200,)
    """

    samples: dict[str, np.ndarray]
    """Each array starts with the axes chain and draw, as do those of `stats`."""
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    model: Callable[..., Any] | None = None
    args: tuple = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: dict[str, np.ndarray] = field(default_factory=dict)
    """The leaves of the sampler's last state, by their paths."""
    moves: dict[str, Moves] = field(default_factory=dict)
    saved_log_density: list[float] | None = None
    """What `last_log_density` gave at saving. It tells whether model and data are the same."""

    @classmethod
    def of(cls, mcmc: "MCMC | Fit") -> "Fit":
        """The latest run of an `MCMC`."""
        if isinstance(mcmc, Fit):
            return mcmc
        if not isinstance(mcmc, MCMC):
            raise TypeError(f"`mcmc` must be an `MCMC` or a loaded fit, not {type(mcmc).__name__}.")
        if mcmc.last_state is None:
            raise ValueError("`mcmc` has no draws yet: call its `run` first.")
        if getattr(mcmc.sampler, "model", None) is None:
            raise ValueError("The sampler of `mcmc` must have a model, not just a `potential_fn`.")
        samples = mcmc.get_samples(group_by_chain=True)
        extra = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
        return cls(
            {name: np.asarray(draws) for name, draws in samples.items()},
            {name: draws for name, draws in extra.items() if isinstance(draws, np.ndarray)},
            mcmc.sampler.model,
            # NumPyro has no public way to read the model's arguments; ArviZ reads these as well.
            mcmc._args,
            mcmc._kwargs,
            leaves_by_path(mcmc.last_state),
            moves_in(mcmc.last_state),
        )

    def __repr__(self) -> str:
        return f"Fit({self.shape[0]} x {self.shape[1]} draws of {', '.join(self.samples)})"

    def __getstate__(self) -> dict[str, Any]:
        # Cached values, such as the trace, hold tracers.
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws."""
        return next(iter(self.samples.values())).shape[:2]

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The draws, as `MCMC.get_samples` gives them."""
        return dict(self.samples) if group_by_chain else self._pooled(self.samples)

    def get_extra_fields(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The sampler's statistics, as `MCMC.get_extra_fields` gives them."""
        return dict(self.stats) if group_by_chain else self._pooled(self.stats)

    def _pooled(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        total = self.shape[0] * self.shape[1]
        return {name: draws.reshape(total, *draws.shape[2:]) for name, draws in arrays.items()}

    def thinned(self, draws: int) -> "Fit":
        """At most this many evenly spaced draws of each chain, the last among them."""
        kept = evenly_spaced(self.shape[1], draws)
        samples, stats = jax.tree.map(lambda values: values[:, kept], (self.samples, self.stats))
        thinned = replace(self, samples=samples, stats=stats)
        vars(thinned).update({name: its for name, its in vars(self).items() if name in TRACED})
        return thinned

    def _trace(self, draw: dict[str, Any]) -> Sites:
        if self.model is None:
            raise ValueError("This needs the model and its arguments: pass them to `nl.load`.")

        def value_of(site: dict[str, Any]) -> Any:
            if site["type"] == "deterministic" and site["name"].endswith("_signature"):
                # As a constant, it is checked while the model is traced, before any atom is read.
                stored = self.samples.get(site["name"])
                return None if stored is None or (stored != stored[0, 0]).any() else stored[0, 0]
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["name"] not in draw:
                raise ValueError(
                    f"The draws lack the model's site {site['name']!r}. Keep it in the run or, if "
                    "it is observed, pass its data to `nl.load` with the model's other arguments."
                )
            return draw[site["name"]]

        model = bind(self.model, self.args, self.kwargs)
        return handlers.trace(handlers.substitute(model, substitute_fn=value_of)).get_trace()

    @cached_property
    def sites(self) -> Sites:
        """The model's trace, for its structure and data: latent values in it are abstract."""
        sites: Sites = {}
        first = {name: draws[0, 0] for name, draws in self.samples.items()}
        jax.eval_shape(lambda draw: sites.update(self._trace(draw)), first)

        def data_in(sites: Sites) -> tuple[dict[str, Any], dict[str, Any]]:
            points = {name: function.points for name, function in functions_in(sites).items()}
            values = {name: site["value"] for name, site in observed_sites(sites).items()}
            return (
                {name: its for name, its in points.items() if is_traced(its)},
                {name: its for name, its in values.items() if is_traced(its) and its.size},
            )

        # Data that the model passed through `jax.numpy` are abstract too, until they are computed.
        if any(data_in(sites)):
            points, values = self.thinned(2).compile(data_in)()
            for name, draws in values.items():
                sites[name]["value"] = draws[0, 0]
            for name, draws in points.items():
                fixed = draws[0, 0] if np.all(draws == draws[0, 0]) else None
                functions_in(sites)[name].points = fixed
        if unchecked_intensities(sites):
            compare = self.thinned(1).compile(
                lambda sites: [rate._comparison() for rate in unchecked_intensities(sites)]
            )
            for comparison in compare():
                comparison.require_agreement()
        return sites

    @cached_property
    def _seen_rows(self) -> dict[str, np.ndarray]:
        """What `observed.seen_rows` has found so far."""
        return {}

    def compile(
        self, read: Callable[..., Any], key: jax.Array | None = None, each: tuple = ()
    ) -> Callable[..., Any]:
        """From arrays to `read(trace, *arrays)` at each draw, with axes chain and draw first.

        With `key`, `read` gets one more argument: a key that is the draw's own. Last come the
        draw's rows of the arrays in `each`.
        """
        keys = () if key is None else (jax.random.split(key, self.shape[0] * self.shape[1]),)

        @jax.jit  # drops the arguments that are not used, such as deterministic sites
        def each_draw(draws: tuple, *arrays: Any) -> Any:
            return jax.lax.map(lambda draw: read(self._trace(draw[0]), *arrays, *draw[1:]), draws)

        return lambda *arrays: jax.tree.map(
            lambda values: np.asarray(values).reshape(*self.shape, *values.shape[1:]),
            each_draw((self.get_samples(), *keys, *each), *arrays),
        )

    @property
    def scored_sites(self) -> list[str]:
        return sorted(set(sample_sites(self.sites)) - added_sites(self.samples))

    def last_log_density(self) -> list[float]:
        """Each of the `scored_sites`' log density at the last draw, averaged over the chains."""

        def terms(sites: Sites) -> list[jax.Array]:
            return [log_terms(sites[name]).sum() for name in self.scored_sites]

        return [float(term.mean()) for term in self.thinned(1).compile(terms)()]

    def require_continuable(self, model: Callable[..., Any] | None) -> None:
        """Refuse a model whose draws could not be joined to these."""
        if not self.state:
            raise ValueError("This fit holds no sampler state, so it cannot be continued.")
        saved = self.saved_log_density or self.last_log_density()
        other = replace(self, model=self.model and model)
        recorded = {*other.sites, *map(count_name, measures_in(other.sites))}
        if lost := sorted(set(self.samples) - recorded):
            raise ValueError(
                f"The model no longer records {lost}, whose draws would be lost. Pass the model of "
                "this fit or, to let them go, delete them from `fit.samples` first."
            )
        now = other.last_log_density()
        if len(now) != len(saved) or not np.allclose(now, saved, rtol=1e-4, atol=1e-2):
            raise ValueError(
                "The model or its data are not those of this fit: the last draw has another log "
                "density now. Pass the same ones, or start a new run."
            )

    def resume(self, mcmc: MCMC) -> "Fit":
        """These draws, followed by those that `mcmc` makes from where the chains stopped.

        The chains keep their tuning and their keys. With the same settings, machine and library
        versions, 500 + 500 draws equal one run of 1,000 bit for bit. NUTS runs continue too.

        Another model, other data or another precision is an error. So are other sampler options,
        another `max_atoms` or a release with another sampler, which need a new warm-up. If the
        model no longer records a site, delete it from `samples` first.

        :param mcmc: with the same sampler and number of chains. It runs without a warm-up.
        """
        if not isinstance(mcmc, MCMC):
            raise TypeError(f"`mcmc` must be an `MCMC`, not {type(mcmc).__name__}.")
        chains = self.shape[0]
        if mcmc.num_chains != chains:
            raise ValueError(f"`mcmc` must have num_chains={chains}, not {mcmc.num_chains}.")
        # RJMCMC's state knows when its warm-up ended, but NUTS takes that from `mcmc`.
        if ".num_warmup" not in self.state and mcmc.num_warmup:
            raise ValueError("`mcmc` must have num_warmup=0, or its sampler may adapt again.")
        self.require_continuable(mcmc.sampler.model)

        def start(key: jax.Array) -> Any:
            return copy.copy(mcmc.sampler).init(key, 0, None, self.args, self.kwargs)

        state = rebuild(jax.eval_shape(start, jax.random.key(0)), self.state, chains)
        previous, mcmc.post_warmup_state = mcmc.post_warmup_state, state
        try:
            mcmc.run(state.rng_key, *self.args, extra_fields=tuple(self.stats), **self.kwargs)
        finally:
            mcmc.post_warmup_state = previous  # or its next run would skip the warm-up too
        more = Fit.of(mcmc)
        return replace(
            more,
            samples=joined([self.samples, more.samples]),
            stats=joined([self.stats, more.stats]),
        )
