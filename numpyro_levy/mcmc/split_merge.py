"""Share the weight of two atoms of a normalised measure out anew.

The move keeps the pair's total weight and its merged mark: the weighted mean of the two marks,
with the width that gives the pair's variance. It proposes the second atom's share and mark, and
solves for the first atom. A negligible atom that gains a share splits the first, one that loses
its share merges with it, and a short step follows the ridge along which the two overlap.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import walk
from numpyro_levy.mcmc.arithmetic import dot, get_row, pick, put_pair, put_row, uniforms_and_normals
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.move import Move, Tally, accept
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import MarkPrior, Target, Terms, change_in
from numpyro_levy.measures.table import Table

KIND = "split or merge"
FEWEST_POINTS = 30
WALK, FIRST, SECOND, MATCH, SPLIT, SHARE, BOLDNESS, ACCEPT, PICKS = range(9)


def blend(prior: MarkPrior, share: Array, a: Array, b: Array) -> Array:
    """The mark that merges `a` with `b`, which has this share. A negative share takes `b` out."""
    mark, widths = jnp.where(prior.walkable, a + share * (b - a), a), prior.widths
    if widths is None or prior.geometry is None or len(a[widths]) != len(a[prior.geometry.centre]):
        return mark
    apart, ratio = (b - a)[prior.geometry.centre] / a[widths], b[widths] / a[widths]
    width = a[widths] * jnp.sqrt((1 - share) * (1 + share * apart**2) + share * ratio**2)
    return jnp.concatenate([mark[: widths.start], width, mark[widths.stop :]])


def log_blend_jacobian(prior: MarkPrior, share: Array, a: Array, b: Array) -> Array:
    """Of the merged mark with respect to `a`. It is triangular, as no centre depends on a width."""
    return jnp.log(jnp.diag(jax.jacfwd(lambda a: blend(prior, share, a, b))(a))).sum()


def step(key: Array, block: Block, target: BlockTarget) -> tuple[Block, Tally]:
    settings, spread = target.settings, target.guide.spread
    jumps, prior, (seats, size) = target.whole.jumps, target.whole.marks, block.atoms.marks.shape
    most, (key, mark_key) = target.most_repeats(settings.splits_per_atom), jax.random.split(key)
    all_uniforms, noises = uniforms_and_normals(key, most + 1, PICKS + 1 + size, 1 + size)
    from_prior = prior.sample(mark_key, (most,))
    live, rows = block.atoms.live, np.arange(seats)
    total = block.atoms.weights.sum() + target.rest.table.weights.sum()
    num_points = max(block.columns.shape[1], FEWEST_POINTS)
    split_share = settings.near_split_share * prior.clonable

    def chances(atoms: Table, walking: Array) -> Array:
        """Unnormalised, of being first and second. Both favour atoms that hold a point or more."""
        points = atoms.weights * (num_points / total)
        floors = jnp.stack([0.001, jnp.where(walking, 0.01, 0.25)])[:, None]
        return jnp.where(live, points / (1 + points) + floors, 0)

    def log_choice(chance: Array, first: Array, second: Array) -> Array:
        others = jnp.where(rows == first, 0, chance[1]).sum()
        return jnp.log(chance[0, first] * chance[1, second] / (chance[0].sum() * others))

    def reshare(index: Array, carry: tuple[Table, Terms, Array, Array]) -> tuple:
        atoms, terms, columns, counts = carry
        uniforms, noise, fresh = (
            get_row(each, index) for each in (all_uniforms, noises, from_prior)
        )
        walking = uniforms[WALK] < settings.split_walk_share
        matched, chance = uniforms[MATCH] < settings.matched_share, chances(atoms, walking)
        first = pick(chance[0], uniforms[FIRST])
        second = pick(jnp.where(rows == first, 0, chance[1]), uniforms[SECOND])
        old = Table.of(jnp.stack([get_row(atoms.array, first), get_row(atoms.array, second)]))
        log_sum, odds = jnp.logaddexp(*old.log_size), old.log_size[1] - old.log_size[0]
        merged = blend(prior, matched * jax.nn.sigmoid(odds), *old.marks)

        # A short step, which may be as short as the points that the pair holds demand.
        boldness = jax.lax.rsqrt(1 + num_points * jnp.exp(log_sum) / total) ** uniforms[BOLDNESS]
        moving = walk.choose_some(uniforms[PICKS:], np.append(True, prior.walkable), 0.5)
        sizes = boldness * walk.longest_steps(prior, spread, old.marks[1])
        stride = jnp.where(moving[1:], sizes * noise[1:], 0)
        walked = walk.stepped(prior, old.marks[1], stride)
        reverse_sizes = boldness * walk.longest_steps(prior, spread, walked)
        log_walk_ratio = walk.log_step_ratio(moving[1:], stride, sizes, reverse_sizes)
        log_walk_ratio += walk.log_step_jacobian(prior, stride)

        # Or a fresh start: any share near the merged mark, or a log-uniform share anywhere.
        others = live & (rows != first) & (rows != second)
        depth = jnp.clip(log_sum - jnp.where(others, atoms.log_size, jnp.inf).min(), 3, 40)
        near = settings.near_split_step * walk.longest_steps(prior, spread, merged)
        beside = walk.followed(prior, merged, jnp.where(prior.walkable, near * noise[1:], 0))
        splitting = uniforms[SPLIT] < split_share
        log_share = jnp.where(splitting, jnp.log(uniforms[SHARE]), -depth * uniforms[SHARE])
        fresh_odds = log_share - jnp.log(-jnp.expm1(log_share))

        def log_fresh_density(odds: Array, mark: Array, log_prior: Array) -> Array:
            log_share = jax.nn.log_sigmoid(odds)
            split = (
                jnp.log(split_share) + log_share + walk.log_walk_density(prior, merged, near, mark)
            )
            anywhere = (
                jnp.log((1 - split_share) * (log_share > -depth) / depth)
                + log_prior
                + prior.log_excess(mark)
            )
            either = jnp.logaddexp(jnp.where(jnp.isnan(split), -jnp.inf, split), anywhere)
            return either + jax.nn.log_sigmoid(-odds)

        new_odds = jnp.where(walking, odds + moving[0] * 3 * boldness * noise[0], fresh_odds)
        mark = jnp.where(walking, walked, jnp.where(splitting, beside, fresh))
        remainder = blend(prior, -jnp.where(matched, jnp.exp(new_odds), 0), merged, mark)
        log_sizes = log_sum + jax.nn.log_sigmoid(jnp.stack([-new_odds, new_odds]))
        new = Table(old.sign, log_sizes, jnp.stack([remainder, mark]))
        moved = Table.of(put_pair(atoms.array, (first, second), new.array))

        def log_balance(pair: Table, odds: Array) -> Array:
            """A state's log prior in the move's coordinates, less its density as a fresh start."""
            log_marks = prior.log_prob(pair.marks)
            return (
                jnp.sum(jumps.log_intensity(pair.sign, pair.log_size) + log_marks)
                - log_blend_jacobian(prior, matched * jax.nn.sigmoid(odds), *pair.marks)
                - jnp.where(walking, 0, log_fresh_density(odds, pair.marks[1], log_marks[1]))
            )

        pairs = Table.of(jnp.stack([new.array, old.array]))
        log_ratio = jnp.subtract(*jax.vmap(log_balance)(pairs, jnp.stack([new_odds, odds])))
        log_ratio += jnp.where(walking, log_walk_ratio, 0) - log_choice(chance, first, second)
        log_ratio += log_choice(chances(moved, walking), first, second)
        possible = jnp.isfinite(log_ratio) & (first != second) & old.live.all()
        possible &= jax.vmap(target.admits)(new.marks).all()

        def meet_likelihood() -> tuple[Array, Terms]:
            own = jax.vmap(target.whole.column)(new.marks)
            field = target.field(others * atoms.weights, columns) + dot(new.weights, own)
            return own, target.log_terms(field, moved, block.linked)

        own, moved_terms = jax.lax.cond(possible, meet_likelihood, lambda: (columns[:2], terms))
        log_ratio = jnp.where(possible, log_ratio + change_in(moved_terms, terms), -jnp.inf)
        (atoms, terms), accepted = accept(
            log_ratio, uniforms[ACCEPT], (moved, moved_terms), (atoms, terms)
        )
        # A rejected pair goes to the seat that always stays empty.
        for seat, column in zip((first, second), own, strict=True):
            column = jnp.where(accepted, column, 0)
            columns = put_row(columns, jnp.where(accepted, seat, jnp.argmin(live)), column)
        return atoms, terms, columns, counts + jnp.stack([True, accepted])

    field = target.field(block.atoms.weights, block.columns)
    start = (
        block.atoms,
        target.log_terms(field, block.atoms, block.linked),
        block.columns,
        jnp.zeros(2),
    )
    repeats = target.repeats(settings.splits_per_atom, all_uniforms[-1, WALK])
    atoms, _, columns, counts = jax.lax.fori_loop(0, repeats, reshare, start)
    return Block(atoms, block.linked, columns), Tally({KIND: counts}, atoms.count)


def suits(target: Target, settings: Settings) -> bool:
    jumps = target.jumps
    return (
        settings.splits_per_atom > 0
        and jumps.normalized
        and jumps.sample is None
        and jumps.continuous
    )


SPLIT_MERGE = Move(step, (KIND,), suits)
