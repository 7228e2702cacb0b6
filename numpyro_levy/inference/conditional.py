"""The posterior of one measure's atoms given all other sites, as the moves' `Target`."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from numpyro_levy.inference.dependence import linear_predictor
from numpyro_levy.inference.execution import Fields, Run, Values, execute
from numpyro_levy.inference.gaussian_part import GaussianPart, gaussian_parts
from numpyro_levy.inference.mass import Mass
from numpyro_levy.inference.posterior import Posterior
from numpyro_levy.inference.priors import jump_prior, line_of, mark_prior
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import Chain, Linked, Target, with_slopes
from numpyro_levy.measures.field import sum_live_columns, sum_live_kernels
from numpyro_levy.measures.table import Table
from numpyro_levy.models.function import function_at
from numpyro_levy.models.rate_priors import RandomRate

FIELD, TABLE = " field", " table"
NO_DERIVATIVE = (NotImplementedError, TypeError, ValueError)


def prior_precision(site: dict[str, Any]) -> jax.Array:
    variance = jnp.inf
    with contextlib.suppress(NotImplementedError):
        variance = site["fn"].variance
    return jnp.broadcast_to(1 / variance, jnp.shape(site["value"]))


class Conditional:
    """The site `name` as a stack of tables, each with all its cached sums joined into one field.

    :param run: an execution with columns, at the current values.
    """

    def __init__(
        self, posterior: Posterior, run: Run, name: str, power: jax.Array, settings: Settings
    ) -> None:
        self.posterior, self.run, self.name, self.power = posterior, run, name, power
        self.measure, self.shape = run.measure(name), run.latent[name].shape
        self.groups = math.prod(self.shape[:-2])
        self.calls = {index: run.calls[index] for index in posterior.linear_calls(name)}
        self.tables = run.latent[name].reshape(self.groups, *self.shape[-2:])
        parts = [call.value.reshape(self.groups, -1) for call in self.calls.values()]
        self.fields = jnp.concatenate([jnp.zeros((self.groups, 0)), *parts], axis=1)
        index = gaussian_parts(run, [name]).get(name)
        self.smooth = None if index is None else GaussianPart(run, index, settings)
        """If there is one, the field of `target` is the whole function."""
        self.mass = Mass.of(posterior, run, name) if self.groups == 1 else None
        self.has_level = isinstance(function_at(run.sites[name]), RandomRate)
        self.linked_sites: list[str] = []
        self.linked = self._find_linked(settings) if self.groups == len(self.calls) == 1 else None

    @property
    def positive_sites(self) -> list[str]:
        """Those that the sweep moves too."""
        sites = self.smooth.sites[:-1] if self.smooth else []
        return [*sites, self.mass.site] if self.mass else sites

    def ravel(self, values: Values) -> jax.Array:
        return ravel_pytree([values[site] for site in self.linked_sites])[0].astype(float)

    def unravel(self, linked: jax.Array) -> Values:
        unravel = ravel_pytree([self.run.latent[site] for site in self.linked_sites])[1]
        return dict(zip(self.linked_sites, unravel(linked), strict=True))

    def unpack(self, tables: jax.Array, fields: jax.Array, linked: Values) -> tuple[Values, Fields]:
        """The values of all sites, and the sums that are known at them."""
        ends = np.cumsum([call.value.shape[-1] for call in self.calls.values()], dtype=int)
        parts = zip(self.calls.items(), jnp.split(fields, ends, axis=1), strict=False)
        known = self.posterior.unaffected(self.run.fields, [self.name])
        known |= {index: part.reshape(call.value.shape) for (index, call), part in parts}
        if self.smooth:
            known[self.smooth.index] = jnp.zeros_like(fields[0])
        return {**self.run.latent, **linked, self.name: tables.reshape(self.shape)}, known

    def _terms(self, tables: jax.Array, fields: jax.Array, linked: Values) -> Values:
        run = execute(self.posterior.model, *self.unpack(tables, fields, linked), gradient=True)
        return self.posterior.terms(run, [self.name, *linked], self.power, but=[self.name])

    def _find_linked(self, settings: Settings) -> Linked | None:
        """The sites that the model adds to the field, and the columns by which it does."""
        names = self.posterior.companions(self.name, self.run.latent, settings.most_linked)
        if not names:
            return None
        inputs = {name: self.run.latent[name] for name in names}
        inputs |= {FIELD: self.fields[0], TABLE: self.tables[0]}

        def terms(at: Values) -> Values:
            return self._terms(at[TABLE][None], at[FIELD][None], {name: at[name] for name in names})

        added, predictor = linear_predictor(terms, inputs, FIELD)
        self.linked_sites = [name for name in added if name != TABLE]
        if not self.linked_sites:
            return None

        def columns(at: Chain) -> jax.Array:
            def predicted(field: jax.Array, linked: jax.Array) -> jax.Array:
                return predictor(
                    inputs | self.unravel(linked) | {FIELD: field, TABLE: at.table.array}
                )

            _, change = jax.linearize(predicted, at.field, at.linked)
            still, each = jnp.zeros_like(at.field), jnp.eye(len(at.linked))
            return jax.vmap(change, (None, 0))(still, each) / change(still + 1, 0 * each[0])

        def precision(name: str) -> jax.Array:
            # Proposals may not use what the moves change.
            moving = {self.name, *self.linked_sites} - {name}
            known = self.posterior.term_inputs[name].isdisjoint(moving)
            return jnp.where(known, prior_precision(self.run.sites[name]), 0)

        return Linked(columns, self.ravel({name: precision(name) for name in self.linked_sites}))

    def target(self, group: jax.Array | int, tables: jax.Array, fields: jax.Array) -> Target:
        """That of one member of the batch, when all members have these tables and fields."""
        space, calls = self.measure.mark_space, list(self.calls.values())
        members = np.arange(math.prod(self.measure.batch_shape)).reshape(self.measure.batch_shape)
        member = self.measure.member(jnp.broadcast_to(members, self.shape[:-2]).ravel()[group])
        marks = mark_prior(space, [call.kernel for call in calls])
        line = line_of(space, marks, calls)

        @jax.jit  # these are traced once, however many moves call them
        def column(mark: jax.Array) -> jax.Array:
            return jnp.concatenate([jnp.zeros(0), *(call.column(mark) for call in calls)])

        @jax.jit
        def field(table: Table) -> jax.Array:
            if line is None:
                return sum_live_columns(column, table.weights, table.marks)
            kernel, points = calls[0].kernel, line.sort(calls[0].points)
            return line.unsort(
                sum_live_kernels(kernel, space.unflatten, points, table.weights, table.marks)
            )

        @jax.jit
        def log_terms(field: jax.Array, table: Table, linked: jax.Array) -> Values:
            is_own = np.arange(self.groups)[:, None] == group
            stacks = (
                jnp.where(is_own[..., None], table.array, tables),
                jnp.where(is_own, field, fields),
            )
            return self._terms(*stacks, self.unravel(linked))

        def flat(field: jax.Array, table: Table, linked: jax.Array) -> tuple:
            return log_terms(field, table, linked), jnp.zeros_like(field), jnp.zeros_like(linked)

        slopes, example = with_slopes(log_terms), Table.of(tables[0])
        differentiable = fields.size > 0 and can_trace(
            lambda: (
                slopes(fields[0], example, self.ravel(self.run.latent)),
                jax.jacfwd(column)(example.marks[0]),
            )
        )
        slopes = slopes if differentiable else flat
        jumps = jump_prior(member)
        return Target(
            jumps._replace(log_count_odds=self.mass.log_count_odds) if self.mass else jumps,
            marks,
            column,
            field,
            log_terms,
            slopes,
            differentiable,
            self.linked,
            line,
            self.smooth.part if self.smooth else None,
        )


def can_trace(derivatives: Callable[[], Any]) -> bool:
    try:
        jax.eval_shape(derivatives)
    except NO_DERIVATIVE:
        return False
    return True
