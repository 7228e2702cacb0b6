"""The update of the measure sites given all other sites."""

from collections import OrderedDict
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from numpyro_levy.failure import Failures
from numpyro_levy.inference.conditional import Conditional
from numpyro_levy.inference.execution import Fields, Run, Values, execute
from numpyro_levy.inference.posterior import Posterior, Roles
from numpyro_levy.mcmc import hmc, smooth
from numpyro_levy.mcmc.arithmetic import get_row, put_row, select
from numpyro_levy.mcmc.library import with_some_of
from numpyro_levy.mcmc.move import Tally
from numpyro_levy.mcmc.plan import Plan
from numpyro_levy.mcmc.rescale import best_multiple, pin_total
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.sweep import empty_tally, sweep
from numpyro_levy.mcmc.target import Chain, compact
from numpyro_levy.mcmc.warmup import FIRST_LOG_STEP, Learnt, Phase, Tuning
from numpyro_levy.measures.table import Table


class Swept(NamedTuple):
    values: Values
    fields: Fields
    tuning: dict[str, Tuning]
    tallies: dict[str, Tally]
    logs: Values
    """Those of the positive sites that were moved with the atoms."""


def compacted(array: jax.Array) -> jax.Array:
    """A site's value with its live rows first, as the moves need and leave it."""
    return jnp.vectorize(lambda rows: compact(Table.of(rows)).array, signature="(j,k)->(j,k)")(
        array
    )


def start_tuning(roles: Roles, values: Values, settings: Settings) -> dict[str, Tuning]:
    def repeated(value: jax.Array) -> jax.Array:
        return jnp.broadcast_to(value, (settings.references, *value.shape))

    small = [name for name in roles.unbounded if values[name].size <= settings.most_linked]
    linked, tuning = {name: repeated(values[name]) for name in small}, {}
    for name in roles.tables:
        tables = values[name].reshape(-1, *values[name].shape[-2:])
        library = jnp.zeros((len(tables), settings.library, tables.shape[-1]))
        log_step = jnp.full(len(tables), FIRST_LOG_STEP, float)
        own = {site: repeated(values[site]) for site in roles.smooth.get(name, ())}
        log_angle = jnp.array(FIRST_LOG_STEP, float) if own else None
        tuning[name] = Tuning(repeated(tables), linked | own, log_step, library, log_angle)
    return tuning


def empty_tallies(roles: Roles) -> dict[str, Tally]:
    return {name: empty_tally(name in roles.smooth) for name in roles.tables}


def update_measure(
    key: jax.Array, given: Conditional, tuning: Tuning, phase: Phase, settings: Settings
) -> tuple[Values, Fields, Tuning, Tally]:
    """One sweep on each member of the site's batch."""
    # A warm-up sweep is guided by its own start, which it stores.
    stored = tuning.tables, tuning.linked
    current = given.tables, {name: given.run.latent[name] for name in tuning.linked}
    typical = select(
        phase.warming, current, jax.tree.map(lambda a: get_row(a, phase.reference), stored)
    )
    stored = jax.tree.map(lambda all, one: put_row(all, phase.reference, one), stored, typical)

    gaussian = given.smooth

    def update_group(state: tuple, inputs: tuple) -> tuple[tuple, tuple]:
        (tables, fields, linked), (group, key, reference_rows, log_step, library) = state, inputs
        target, table = given.target(group, tables, fields), Table.of(reference_rows)
        reference = Chain(table, target.field(table), given.ravel(typical[1]))
        chain = Chain(Table.of(get_row(tables, group)), get_row(fields, group), linked)
        learnt = Learnt(log_step, Table.of(library), tuning.log_angle)
        if gaussian:
            chain = chain._replace(draw=gaussian.draw(given.run.latent))
            reference = reference._replace(draw=gaussian.draw(typical[1]))
            learnt = learnt._replace(landings=jax.vmap(gaussian.draw)(tuning.linked)[0])
        key, pin_key, library_key = jax.random.split(key, 3)
        if target.jumps.normalized:
            chain, target, reference = pin_total(pin_key, chain, target, reference, phase.power)
        elif given.has_level and not target.linked:
            reference = best_multiple(reference, target)
        plan = Plan.of(target, reference.table, learnt, phase, settings)
        chain, tally = sweep(key, chain, target, reference, plan)
        adapted = hmc.adapted(log_step, tally.counts[hmc.KIND], settings.hmc_step_sizes, settings)
        tuned = adapted, with_some_of(library_key, library, chain.table, phase.progress)
        rows = chain.table.array if target.jumps.sample else given.measure.sort(chain.table.array)
        state = put_row(tables, group, rows), put_row(fields, group, chain.field), chain.linked
        return state, (select(phase.warming, tuned, (log_step, library)), tally, chain.draw)

    state, keys = (
        (given.tables, given.fields, given.ravel(given.run.latent)),
        jax.random.split(key, given.groups + 1),
    )
    inputs = np.arange(given.groups), keys[:-1], typical[0], tuning.log_step, tuning.library
    if given.groups == 1:  # outside a loop, XLA sees that the first field is not needed
        state, results = update_group(state, jax.tree.map(itemgetter(0), inputs))
        (log_step, library), tallies = jax.tree.map(itemgetter(None), results[:2])
    else:
        state, ((log_step, library), tallies, _) = jax.lax.scan(update_group, state, inputs)
    tally = Tally({kind: its.sum(0) for kind, its in tallies.counts.items()}, tallies.peak.max())
    values, fields = given.unpack(state[0], state[1], given.unravel(state[2]))
    if given.mass:
        values[given.mass.site] = given.mass.redraw(keys[-1], Table.of(state[0][0]))
    log_angle = tuning.log_angle
    if gaussian and log_angle is not None:
        values |= gaussian.values(results[2])
        fields[gaussian.index] = gaussian.part.values(results[2])
        angle = hmc.adapted(log_angle, tally.counts[smooth.KIND], settings.smooth_angles, settings)
        log_angle = jnp.where(phase.warming, angle, log_angle)
    return values, fields, Tuning(stored[0], stored[1], log_step, library, log_angle), tally


def update_measures(
    key: jax.Array,
    posterior: Posterior,
    run: Run,
    tuning: dict[str, Tuning],
    phase: Phase,
    settings: Settings,
) -> Swept:
    """Sweep each measure in turn, from an execution with columns."""
    values, fields, tuning, tallies = run.latent, run.fields, dict(tuning), {}
    logs: Values = {}
    for index, name in enumerate(posterior.roles.tables):
        run = execute(posterior.model, values, fields, columns=True) if index else run
        given = Conditional(posterior, run, name, phase.power, settings)
        values, fields, tuning[name], tallies[name] = update_measure(
            jax.random.fold_in(key, index), given, tuning[name], phase, settings
        )
        logs |= {site: jnp.log(values[site]) for site in given.positive_sites}
    return Swept(values, fields, tuning, tallies, logs)


def full_tables(roles: Roles, values: Values, tallies: dict[str, Tally]) -> Failures:
    failures: Failures = OrderedDict()
    for name in roles.variable_size:
        capacity = values[name].shape[-2]
        message = (
            f"The measure {name!r} reached `max_atoms` = {capacity} after warm-up, so the draws "
            "would be those of another model. Raise `max_atoms`."
        )
        failures[message] = tallies[name].peak >= capacity
    return failures
