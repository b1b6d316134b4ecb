"""The sum of squared per-example gradients of a dense layer, on a CPU, without storing any.

On short sequences, writing each example's gradient to memory and reading it back to square it
costs as much as forming it. Here a small tile of it is formed in vector registers, squared, and
added to the total. torch has no such operation, so LLVM compiles one, in some milliseconds.
"""

# mypy: allow-untyped-calls, disable-error-code="import-untyped"

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MOST_POSITIONS = 64  # beyond, the product outweighs the squaring, and BLAS forms it sooner
_LEAST_WORK = 2**24  # products; less does not repay compiling
_CACHED_TOKENS = 256  # so many rows of the right factor are worked on at a time


def suits(left: Tensor, right: Tensor) -> bool:
    """Return whether the kernel is the fastest way for factors `(examples, positions, width)`."""
    return (
        left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and left.size(1) <= _MOST_POSITIONS
        and right.size(2) >= 32
        and left.numel() * right.size(2) >= _LEAST_WORK
    )


def sum_of_squares(left: Tensor, right: Tensor, scale: float) -> Tensor:
    """Return the sum over examples of `scale * (left[i].T @ right[i]) ** 2`."""
    kernel, height, width, _ = _compile()
    (examples, positions, rows), columns = left.shape, right.size(2)
    left = _padded(left, height).contiguous()
    strips = _padded(right, width).unflatten(2, (-1, width)).movedim(2, 0)
    total = left.new_empty(left.size(2), len(strips) * width)
    step = min(examples, _CACHED_TOKENS // positions)

    def run(first: int, last: int) -> None:
        # Copied a few examples at a time, so that a tile reads the cache, and in order.
        buffer = strips.new_empty(len(strips), step, positions, width)
        for start in range(0, examples, step):
            count = min(step, examples - start)
            buffer[:, :count] = strips[:, start : start + count]
            parts = left[start, 0, first * height :], buffer, total[first * height]
            sizes = count, positions, last - first, len(strips), step * positions, left.size(2)
            kernel(*(part.data_ptr() for part in parts), *sizes, start, scale)

    tiles = len(total) // height
    threads = min(torch.get_num_threads(), tiles)
    cuts = [tiles * thread // threads for thread in range(threads + 1)]
    if threads == 1:
        run(*cuts)
    else:
        with ThreadPoolExecutor(threads) as pool:  # ctypes lets go of the interpreter's lock
            list(pool.map(run, cuts[:-1], cuts[1:]))
    return total[:rows, :columns].contiguous()


def _padded(factor: Tensor, multiple: int) -> Tensor:
    missing = -factor.size(2) % multiple
    return functional.pad(factor.detach(), (0, missing)) if missing else factor.detach()


@functools.cache
def _compile() -> tuple[Any, int, int, Any]:
    """Return the kernel, its tile's height and width, and the engine that must outlive it."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    # A tile is two vectors wide, and leaves a few registers for the factors.
    lanes, height = (
        (16, 8) if features.get("avx512f") else (8, 6) if features.get("avx") else (4, 6)
    )
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features.flatten(), opt=3, jit=True
    )
    module = binding.parse_assembly(str(_write(lanes, height)))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(
        None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 7, ctypes.c_float
    )
    return signature(engine.get_function_address("add_squares")), height, 2 * lanes, engine


def _write(lanes: int, height: int) -> Any:
    """Return LLVM's code that adds to `total` the squared tiles of each pair of strips."""
    from llvmlite import ir

    real, integer = ir.FloatType(), ir.IntType(64)
    vector, module = ir.VectorType(real, lanes), ir.Module()
    kinds = ir.FunctionType(ir.VoidType(), [real.as_pointer()] * 3 + [integer] * 7 + [real])
    function = ir.Function(module, kinds, "add_squares")
    left, right, total, examples, positions, lefts, rights, tokens, rows, earlier, scale = (
        function.args
    )
    multiply_add = ir.Function(
        module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
    )
    hints = ir.FunctionType(ir.VoidType(), [vector.as_pointer()] + [ir.IntType(32)] * 3)
    prefetch = ir.Function(module, hints, "llvm.prefetch.p0")
    code = ir.IRBuilder(function.append_basic_block())
    places = list(itertools.product(range(height), range(2)))
    tile, squares = ({place: code.alloca(vector) for place in places} for _ in range(2))

    strip = code.alloca(real, _CACHED_TOKENS * height)  # the left factor's columns of one tile

    @contextlib.contextmanager
    def loop(stop: Any) -> Iterator[Any]:
        before, body = code.block, function.append_basic_block()
        code.branch(body)
        code.position_at_end(body)
        index = code.phi(integer)
        index.add_incoming(integer(0), before)
        yield index
        following, after = code.add(index, integer(1)), function.append_basic_block()
        index.add_incoming(following, code.block)
        code.cbranch(code.icmp_signed("<", following, stop), body, after)
        code.position_at_end(after)

    def at(major: Any, size: Any, minor: Any) -> Any:
        size, minor = (integer(x) if isinstance(x, int) else x for x in (size, minor))
        return code.add(code.mul(major, size), minor)

    def half_of(matrix: Any, strip_row: Any, half: int) -> Any:
        start = code.gep(matrix, [at(strip_row, 2 * lanes, half * lanes)])
        return code.bitcast(start, vector.as_pointer())

    def repeated(number: Any) -> Any:
        first = code.insert_element(vector(ir.Undefined), number, integer(0))
        return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

    def add_product(cell: Any, first: Any, second: Any) -> None:
        code.store(code.call(multiply_add, [first, second, code.load(cell)]), cell)

    def copy_strip(row: Any) -> None:
        with loop(code.mul(examples, positions)) as token:
            source = code.gep(left, [at(token, rows, at(row, height, 0))])
            target = code.gep(strip, [at(token, height, 0)])
            source, target = (
                code.bitcast(x, ir.VectorType(real, height).as_pointer()) for x in (source, target)
            )
            code.store(code.load(source, align=4), target, align=4)

    def add_tile(row: Any, column: Any) -> None:
        targets = [half_of(total, at(at(row, height, x), rights, column), y) for x, y in places]
        for target in targets:  # they are far apart, and would each miss the cache at the end
            code.call(prefetch, [target, *map(ir.IntType(32), (1, 2, 1))])
        for cell in squares.values():
            code.store(vector(None), cell)
        with loop(examples) as example:
            for cell in tile.values():
                code.store(vector(None), cell)
            with loop(positions) as position:
                token = at(example, positions, position)
                starts = (half_of(right, at(column, tokens, token), half) for half in range(2))
                halves = [code.load(start, align=4) for start in starts]
                for line, half in places:
                    number = code.load(code.gep(strip, [at(token, height, line)]))
                    add_product(tile[line, half], repeated(number), halves[half])
            for place, cell in tile.items():
                add_product(squares[place], code.load(cell), code.load(cell))
        for place, target in zip(places, targets, strict=True):
            is_first = code.icmp_signed("==", earlier, integer(0))
            before = code.select(is_first, vector(None), code.load(target, align=4))
            parts = [code.load(squares[place]), repeated(scale), before]
            code.store(code.call(multiply_add, parts), target, align=4)

    with loop(lefts) as row:
        copy_strip(row)
        with loop(rights) as column:
            add_tile(row, column)
    code.ret_void()
    return module
