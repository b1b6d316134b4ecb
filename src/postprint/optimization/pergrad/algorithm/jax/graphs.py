"""The gradient of one example as a flat list of equations, which can be cut anywhere."""

# JAX annotates only some of its core.
# mypy: allow-untyped-calls

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

Atom = Var | Literal

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}


class Graph:
    """A jaxpr with its nested `jit` and `checkpoint` calls opened out.

    Its inputs are the arrays of one example. The parameters are among its constants.

    Attributes:
        outputs: The atoms that it returns.
    """

    def __init__(self, traced: ClosedJaxpr) -> None:
        self._source = traced.jaxpr
        self._constants: dict[Var, Any] = {}
        self._equations: list[JaxprEqn] = []
        self._producers: dict[Var, JaxprEqn] = {}
        self._varying = set(traced.jaxpr.invars)
        self.outputs = self._inline(traced, traced.jaxpr.invars)

    def producer(self, atom: Atom) -> JaxprEqn | None:
        """Return the equation that computes an atom, unless it is an input or a constant."""
        return self._producers.get(atom) if isinstance(atom, Var) else None

    def varies(self, atom: Atom) -> bool:
        """Return whether an atom depends on the example."""
        return isinstance(atom, Var) and atom in self._varying

    def is_zero(self, atom: Atom) -> bool:
        """Return whether an atom is a literal zero, or an array filled with one."""
        if isinstance(atom, Literal):
            return shape_of(atom) == () and bool(atom.val == 0)
        equation = self.producer(atom)
        fills = ("broadcast_in_dim", "convert_element_type", "pvary")
        return bool(
            equation and equation.primitive.name in fills and self.is_zero(equation.invars[0])
        )

    def equations_for(self, atoms: Sequence[Atom]) -> list[JaxprEqn]:
        """Return, in order, the equations that compute these atoms or have effects."""
        needed, kept = {atom for atom in atoms if isinstance(atom, Var)}, []
        for equation in reversed(self._equations):
            if equation.effects or not needed.isdisjoint(equation.outvars):
                kept.append(equation)
                needed.update(atom for atom in equation.invars if isinstance(atom, Var))
        return kept[::-1]

    def evaluate(self, atoms: Any, example: Sequence[jax.Array]) -> Any:
        """Return the values of a pytree of atoms for one example, and compute no others."""
        wanted, structure = jax.tree.flatten(atoms)
        cut = Jaxpr(
            list(self._constants),
            self._source.invars,
            wanted,
            self.equations_for(wanted),
            self._source.effects,
            self._source.debug_info.with_unknown_names(),
        )
        values = jax.core.eval_jaxpr(cut, list(self._constants.values()), *example)
        return jax.tree.unflatten(structure, values)

    def _inline(self, called: ClosedJaxpr | Jaxpr, arguments: Sequence[Atom]) -> list[Atom]:
        """Append a jaxpr's equations under new names, since it may be called more than once."""
        closed = called if isinstance(called, ClosedJaxpr) else ClosedJaxpr(called, ())
        self._constants.update(zip(closed.jaxpr.constvars, closed.consts, strict=True))
        names: dict[Var, Atom] = dict(zip(closed.jaxpr.invars, arguments, strict=True))

        def rename(atoms: Sequence[Atom]) -> list[Atom]:
            return [names.get(atom, atom) if isinstance(atom, Var) else atom for atom in atoms]

        for equation in closed.jaxpr.eqns:
            inputs = rename(equation.invars)
            if key := _CALLS.get(equation.primitive.name):
                outputs: Sequence[Atom] = self._inline(equation.params[key], inputs)
            else:
                outputs = self._append(equation, inputs)
            names.update(zip(equation.outvars, outputs, strict=True))
        return rename(closed.jaxpr.outvars)

    def _append(self, equation: JaxprEqn, inputs: list[Atom]) -> list[Var]:
        outputs = [Var(var.aval) for var in equation.outvars]
        renamed = equation.replace(invars=inputs, outvars=outputs)
        self._equations.append(renamed)
        self._producers.update(dict.fromkeys(outputs, renamed))
        if any(self.varies(atom) for atom in inputs):
            self._varying.update(outputs)
        return outputs


def shape_of(atom: Any) -> tuple[int, ...]:
    """Return the shape of an atom's value."""
    return tuple(atom.aval.shape)


def replay(equation: JaxprEqn, *operands: jax.Array, **changes: Any) -> Any:
    """Apply an equation's operation to other operands, with some of its parameters changed."""
    return equation.primitive.bind(*operands, **{**equation.params, **changes})
