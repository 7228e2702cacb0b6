"""The random function that a primitive defines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from numpyro_levy.inputs.columns import Data, Numbers
from numpyro_levy.inputs.domain import Domain
from numpyro_levy.inputs.points import as_points
from numpyro_levy.inputs.spread import too_wide
from numpyro_levy.kernels.base import Kernel, KernelFunction, Priors, Widths, as_kernel
from numpyro_levy.kernels.dictionary import Dictionary
from numpyro_levy.kernels.reach import check_reach
from numpyro_levy.measures import Atoms
from numpyro_levy.measures.base import require_measure
from numpyro_levy.measures.guard import OwnSites, PlateGuard, supplied
from numpyro_levy.measures.sites import Sites
from numpyro_levy.models.options import require_width_unit
from numpyro_levy.models.signature import Signature, through_params

FUNCTION = "levy_function"
"""The key of a `RandomFunction` in the `infer` dict of its last sample site."""
MASS_SHAPE = 3
"""With a heavier tail, chains make long excursions among dozens of idle atoms."""
KIND_CONCENTRATION, INPUT_CONCENTRATION = 4.0, 0.5
"""Sparse shares of the kernels would follow the kind of a few large atoms, and mix as slowly."""


class RandomFunction:
    """Σ weight · kernel(x, mark) in one run of a model: its coordinates, its sites and its values.

    A primitive makes one, samples its sites through it, and evaluates it. The results find it in
    the trace. Methods take local points; see `Domain`.

    :param points: those at which the model itself asks for the function.
    :param placed: whether `domain` gives the atoms their meaning, and does not only bound x.
    """

    kinds: tuple[str, ...] = ("f",)
    """The curves that it has. The first is the usual one."""
    recorded: tuple[str, ...] = ("", "count")
    """The roles of its deterministic sites, besides the signature."""
    in_a_plate = (
        "The default prior of `lark` is that of one function, so call it outside `numpyro.plate`. "
        "For one function per group, sample the hyperpriors outside the plate and call `lark` "
        'inside it with `measure=`: see "Groups" in docs/recipes.md.'
    )
    atoms: Atoms
    signature: Signature
    has_own_mass = False
    """Whether `sample_mass` made a site that multiplies the Lévy measure."""

    def __init__(
        self,
        name: str,
        domain: Domain | None,
        kernel: KernelFunction | None = None,
        points: Numbers | None = None,
        *,
        placed: bool = True,
    ) -> None:
        self.name, self.domain, self.points, self.placed = name, domain, points, placed
        self.kernel = None if kernel is None else as_kernel(kernel)
        self._summand: Any = kernel  # samplers treat a plain function in their own way
        if isinstance(kernel, Kernel) and domain is not None:
            self.kernel = self._summand = kernel.suited_to(domain)
        self._own, self._prefix = OwnSites(), ""
        self._needed: list[str] = []
        for part in self.kernel.parts if self.kernel else ():
            if part.width_kind:
                width = np.asarray(part.fixed_width)
                require_width_unit("A kernel's widths", width, part.width_kind, domain, points)

    def _site(self, role: str) -> str:
        return f"{self.name}_{role}" if role else self.name

    def site(self, role: str = "") -> str:
        """The name in the trace of one of its sites, such as `"atoms"`; by default its own."""
        return self._prefix + self._site(role)

    def outside_plates(self) -> PlateGuard:
        return PlateGuard(self.in_a_plate)

    @contextmanager
    def hyperpriors(self) -> Iterator[None]:
        """Around the sites that make up its prior."""
        with self._own, self.outside_plates():
            yield

    def sample_mass(self, mean: float) -> jax.Array:
        self.has_own_mass = True
        with self.hyperpriors():
            return numpyro.sample(self._site("mass"), dist.Gamma(MASS_SHAPE, MASS_SHAPE / mean))  # type: ignore[return-value]

    def default_marks(self, widths: Widths | None) -> Priors:
        def shares(count: int) -> Any:
            with self.hyperpriors():
                of_kinds = isinstance(self.kernel, Dictionary)
                each = KIND_CONCENTRATION if of_kinds else INPUT_CONCENTRATION
                return numpyro.sample(self._site("shares"), dist.Dirichlet(np.full(count, each)))

        assert self.kernel is not None and self.domain is not None
        marks = self.kernel.default_marks(self.domain, widths, shares)
        if unknown := sorted(set(self.kernel.mark_fields) - set(marks)):
            raise ValueError(f"`kernel` has no prior for the marks {unknown} in `mark_priors`.")
        return marks

    def sample(self, role: str, prior: dist.Distribution, **infer: Any) -> jax.Array:
        """A site that the function's values depend on."""
        self._needed.append(self._site(role))
        with self._own:
            return numpyro.sample(self._site(role), prior, infer=infer)  # type: ignore[return-value]

    def sample_last(self, role: str, prior: dist.Distribution, marks: str | None = None) -> Any:
        """Its last site. Draws that lack a site, or were made under another model, stop here."""
        value, own = self.sample(role, prior, **{FUNCTION: self}), self._own
        self._prefix = own.full_names.get(self._site(role), "").removesuffix(self._site(role))
        own.require(self._needed, map(self._site, (*self.recorded, "signature")))

        placing = self.domain if self.placed else None
        self.signature = Signature(placing, self._traits() | {"marks": marks})
        name, array = self._site("signature"), self.signature.array
        stored = supplied(name) if own.is_predicting else None
        of_guide = through_params(self._site("guide_signature"), array)
        if own.is_predicting and of_guide is not None:
            value = self.signature.check(self.site(), of_guide, value)
        if stored is None:
            stored = numpyro.deterministic(name, array)  # type: ignore[assignment]
        return value if stored is array else self.signature.check(self.site(), stored, value)

    def sample_atoms(self, measure: dist.Distribution, *more: str) -> None:
        """:param more: what else the signature's entry for the marks depends on."""
        inner = require_measure(measure)
        fields = inner.mark_space.fields
        if self.kernel and self.domain and not self.domain.shape and "centre" in fields:
            for part in self.kernel.parts:
                check_reach(part, self.domain)
        layout = [(field, tuple(map(int, prior.shape()))) for field, prior in fields.items()]
        self.atoms = inner.atoms(self.sample_last("atoms", measure, repr([*layout, *more])))

    def record(self, role: str, value: jax.Array) -> None:
        # What `deterministic` returns may be a stored value for other points, so it is not used.
        numpyro.deterministic(self._site(role), value)

    def _traits(self) -> dict[str, Any]:
        """Its entries in the signature."""
        traits: dict[str, Any] = {}
        if self.domain is not None:
            traits["unit"] = str(self.domain.unit)
            if self.domain.shape and self.domain.labels:
                traits["labels"] = repr(self.domain.labels)
        if self.kernel is not None:
            parts: Sequence = self.kernel.parts
            traits["kernel"] = " ".join(part.label for part in parts)
            traits["settings"] = [dict(vars(part)) for part in parts]
        return traits

    def __call__(self, points: Numbers) -> jax.Array:
        return self.atoms.convolve(self._summand, points)

    def curve(self, kind: str, points: Numbers) -> jax.Array:
        return self(points)

    def judged(self, points: Numbers) -> jax.Array:
        """The curve whose mixing `diagnose` judges."""
        return self(points)

    def unresolved(self) -> str | None:
        """Why it cannot be fitted at its points, if so. It can be predicted at any."""
        if self.placed and self.domain and isinstance(self.points, np.ndarray):
            return too_wide(self.site(), self.points, self.domain)
        return None

    def local(self, x: Data) -> Numbers:
        return as_points(x) if self.domain is None else self.domain.local(x)

    def restore(self, points: Numbers) -> Data:
        """Local points in the user's units."""
        return np.asarray(points, float) if self.domain is None else self.domain.restore(points)


def function_at(site: dict[str, Any]) -> RandomFunction | None:
    return site.get("infer", {}).get(FUNCTION)


def functions_in(sites: Sites) -> dict[str, RandomFunction]:
    """The functions in a trace, by the name given to their primitive."""
    return {function.site(): function for function in map(function_at, sites.values()) if function}
