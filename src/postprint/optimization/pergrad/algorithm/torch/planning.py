"""What the examples of a backward pass are. Each new structure of graph is probed, once."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor, nn

from postprint.core.errors import InputError
from .graph import Edge, Entry, Graph
from .losses import Loss
from .probe import NO_EXAMPLE, Plan, Probe, hearing_faint_terms

_MOST_PLANS = 64


def find_plan(
    graph: Graph,
    known: dict[Hashable, Plan],
    names: Mapping[Tensor, str],
    batch_axis: int | None,
    batch_size: int | None,
) -> tuple[Plan, int]:
    """Return the plan and the number of examples.

    Args:
        graph: That of the backward pass.
        known: The plans of this model's earlier passes. A new one is added.
        names: The parameters that are measured.
        batch_axis: The examples' axis in the model's input, if the user gave it.
        batch_size: Their number, if the caller knows it.

    Raises:
        InputError: The statistics cannot be exact.
    """
    if not any(site.call for site in graph.sites.values()):
        raise used_outside(next(name for tensor, name in names.items() if tensor in graph.leaves))
    entry, batches = _first_entry(graph), _batches(graph)
    axes = _possible_axes(entry, batch_axis)
    sizes = tuple(entry.inputs[0].shape[:2]) if entry.inputs else ()
    is_first_alone = sizes[:1] == (batch_size,) and sizes[1:] != (batch_size,)
    is_told = batch_axis is not None or is_first_alone
    # A layer that reads the unpadded tokens alone passes for one that reads all, until some are.
    tokens = (math.prod(sizes),)
    has_all = tuple(site.shape[:1] == tokens for site in graph.sites.values())
    key = graph.structure(), tuple(batches.values()), has_all, is_told, axes
    if plan := known.get(key):
        _, examples = _count(graph, entry, plan.batch_axis)
        if plan.fits(graph, examples) and (examples > 1) == _has_layouts(plan):
            return plan, examples
    _refuse_outside_use(graph, names)
    try:
        with hearing_faint_terms(graph):
            plan, examples = _probe(graph, entry, batches, axes, is_told=is_told)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise InputError(
            "model: finding its examples takes extra backward passes, and one failed "
            f"({str(error).partition('.')[0]}). Measure it without torch.compile, and without "
            "custom autograd functions that refuse retain_graph=True."
        ) from error
    if plan.is_final:
        if len(known) >= _MOST_PLANS:
            del known[next(iter(known))]
        known[key] = plan
    return plan, examples


def used_outside(name: str) -> InputError:
    """Return the error for a parameter whose gradient does not all come through its module."""
    return InputError(
        f"{name}: its per-example gradients do not add up to its gradient, so it is used outside "
        "its module's forward, or that ran before the block. Use it only by calling a module "
        "that owns it, or freeze it. Follow each forward pass with one backward pass, and put a "
        "penalty on weights into the optimizer's weight_decay."
    )


def _has_layouts(plan: Plan) -> bool:
    return bool(plan.layouts) or any(plan.shared.values())


def _probe(
    graph: Graph, entry: Entry, batches: Mapping[Edge, int], axes: Sequence[int], *, is_told: bool
) -> tuple[Plan, int]:
    def read(loss: Loss) -> tuple[Plan, int]:
        _refuse_several_batches(graph, loss, batches)
        return _probe_axes(graph, loss, entry, axes)

    loss = Loss(graph)
    try:
        plan, examples = read(loss)
    except InputError as error:
        shallow, loss = loss, Loss(graph, is_deep=True)
        if loss.summands == shallow.summands or loss.balances_load(shallow):
            raise
        try:
            plan, examples = read(loss)
        except InputError:
            raise error from None
    if not is_told and plan.batch_axis == 0 and _second_axis_fits(graph, loss, entry, plan):
        raise _which_axis(entry, "the model treats all positions apart, so that either fits")
    return plan, examples


def _probe_axes(graph: Graph, loss: Loss, entry: Entry, axes: Sequence[int]) -> tuple[Plan, int]:
    passed: list[tuple[Plan, int]] = []
    errors = []
    for axis in axes:
        inputs, examples = _count(graph, entry, axis)
        if passed and examples != passed[0][1]:
            break
        try:
            passed.append((Probe(graph, loss, inputs, examples, axis).run(), examples))
        except InputError as error:
            errors.append(error)
    if not passed:
        raise errors[0]
    if passed[0][0].layouts != passed[-1][0].layouts:
        raise _which_axis(entry, "a layer with batch_first=False takes either")
    return passed[0]


def _second_axis_fits(graph: Graph, loss: Loss, entry: Entry, plan: Plan) -> bool:
    """Return whether the input's second axis could as well be that of the examples."""
    inputs, _ = _count(graph, entry, 0)
    if inputs is None or inputs.ndim < 2 or min(sizes := inputs.shape[:2]) < 2:
        return False
    modules = entry.model.modules() if entry.model else ()
    # transformers' models, which have this attribute, all take the batch first.
    if sizes in entry.batch_first or any(hasattr(x, "main_input_name") for x in modules):
        return False
    *_, last = (site for site in graph.sites.values() if site.call)
    if math.prod(last.shape[axis] for axis in last.axes[: len(last.shape) - 1]) % math.prod(sizes):
        return False  # the positions are pooled by then
    probe = Probe(graph, loss, *_count(graph, entry, 1), 1)
    try:
        other = probe.run(most_guesses=1)
    except InputError:
        return False
    # A loss that reads the last position alone would have one example along that axis.
    known = (x[(x != 0) & (x != NO_EXAMPLE)] for x in probe.summand_codes)
    has_several = len({code for codes in known for code in codes.unique().tolist()}) > 1
    return has_several and (other.layouts != plan.layouts or sizes[0] != sizes[1])


def _which_axis(entry: Entry, cause: str) -> InputError:
    return InputError(
        f"batch_axis: the model's input has shape {tuple(entry.inputs[0].shape)}, examples could "
        f"lie along its first or second axis, and {cause}. Pass batch_axis=1 if the input is "
        "sequence-first, and batch_axis=0 if it is not. From the shell, use batches whose size "
        "differs from their length."
    )


def _first_entry(graph: Graph) -> Entry:
    """Return the first call of the model, or else of the parts that stood in for it."""
    sites = graph.sites.values()
    if entries := [site.entry for site in sites if site.entry and site.entry.inputs]:
        return entries[0]
    calls = [site.call for site in sites if site.call]
    inputs = [x for call in calls if (x := call.inputs) is not None and x.ndim]
    seen = {size for call in calls if (size := call.sequence_first_size())}
    return Entry(inputs[:1], seen)


def _possible_axes(entry: Entry, batch_axis: int | None) -> tuple[int, ...]:
    shape = tuple(entry.inputs[0].shape) if entry.inputs else ()
    if batch_axis is not None:
        if len(shape) <= batch_axis:
            raise InputError(f"batch_axis: the model's input, of shape {shape}, has no such axis.")
        return (batch_axis,)
    if len(shape) > 1 and shape[1] in entry.sequence_first:
        return (1, 0) if shape[0] > 1 else (1,)
    return (0,)


def _count(graph: Graph, entry: Entry, axis: int) -> tuple[Tensor | None, int]:
    """Return the input that has an item for each example, if there is one, and their number."""
    inputs = [x for x in entry.inputs if x.ndim > axis and x.size(axis)]
    sites = list(graph.sites.values())
    if inputs and inputs[0].ndim == 1:  # the ids of all bags, end to end
        for site in sites:
            if site.call and isinstance(site.call.module, nn.EmbeddingBag):
                return None, site.shape[0]
    last = sites[-1].shape
    if inputs and inputs[0].size(axis) == 1:  # one example, unless all share this argument
        others = [x for x in inputs if last[axis : axis + 1] == (x.size(axis),)]
        inputs = others or inputs
    if not inputs:
        return None, last[0] if last else 1
    return inputs[0], inputs[0].size(axis)


def _refuse_outside_use(graph: Graph, names: Mapping[Tensor, str]) -> None:
    inside: dict[Tensor, set[int]] = {}
    for edge, site in graph.sites.items():
        if site.call:
            inputs = {(graph.places.get(x.node, -1), x.output_nr) for x in site.call.input_edges}
            nodes = {x[0] for x in graph.below([edge], stop=inputs) if x not in inputs}
            for weight in site.call.parameters.values():
                inside.setdefault(weight, set()).update(nodes)
    for parameter, name in names.items():
        if parameter in graph.leaves:
            users = graph.users[graph.leaves[parameter], 0]
            # Autocast keeps one copy for all uses.
            copies = [x for x in users if graph.names[x] == "ToCopyBackward0"]
            indirect = [user for copy in copies for user in graph.users[copy, 0]]
            if not inside.get(parameter, set()).issuperset(users + indirect):
                raise used_outside(name)


def _batches(graph: Graph) -> dict[Edge, int]:
    """Number the sites by the inputs that the model had. A part's n-th call alone counts as one."""
    numbers: dict[Hashable, int] = {}
    calls: dict[Hashable, int] = {}
    counts: Counter[nn.Module] = Counter()
    batches = {}
    for edge, site in graph.sites.items():
        key: Hashable = site.entry and (tuple(map(id, site.entry.inputs)) or site.entry)
        if site.call and not site.entry:
            if site.call not in calls:
                counts[site.call.module] += 1
            key = calls.setdefault(site.call, counts[site.call.module])
        batches[edge] = numbers.setdefault(key, len(numbers))
    return batches


def _refuse_several_batches(graph: Graph, loss: Loss, batches: Mapping[Edge, int]) -> None:
    """Calls are of the same examples if one feeds another, or an element of the loss joins them."""
    if len(set(batches.values())) == 1:
        return
    nearest = [x for x in graph.below(loss.edges, stop=graph.sites) if x in graph.sites]
    groups = _merge([{batches[x] for x in graph.below([y]) if x in batches} for y in nearest])
    if len(groups) == 1:
        return
    generator = torch.Generator().manual_seed(0)
    changes = [
        {
            edge: torch.randn(graph.shape(edge), generator=generator, device="cpu")
            for edge in nearest
            if batches[edge] in group
        }
        for group in groups
    ]
    moves = loss.push(nearest, changes) or []
    for (one, first), (other, second) in itertools.combinations(enumerate(moves), 2):
        if any(((x != 0) & (y != 0)).any() for x, y in zip(first, second, strict=True)):
            groups.append(groups[one] | groups[other])
    if len(_merge(groups)) > 1:
        raise InputError(
            "loss: it adds up separate losses from several calls of the model, which could be "
            "different examples or views of the same ones. For different examples, call backward "
            "after each batch, or join the batches before the model. For the same ones, add each "
            'example\'s losses first (reduction="none"), and take the mean last.'
        )


def _merge(sets: Sequence[set[int]]) -> list[set[int]]:
    merged: list[set[int]] = []
    for members in sets:
        touched = [other for other in merged if other & members]
        merged = [other for other in merged if not other & members] + [members.union(*touched)]
    return merged
