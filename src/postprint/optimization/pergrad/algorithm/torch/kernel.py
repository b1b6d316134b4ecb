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
_LEAST_WORK = 2**21  # products; less does not repay compiling
_CACHED_TOKENS = 128  # so many rows of the factors at a time: one strip then fits the first cache
_PACKED_TOKENS = _CACHED_TOKENS + 4  # no power of two, lest all strips share their cache sets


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
    left, right = _padded(left, height), _padded(right, width)
    total = left.new_empty(left.size(2), right.size(2))
    step = _CACHED_TOKENS // positions

    def run(first: int, last: int) -> None:
        packed = left.new_empty(last - first, _PACKED_TOKENS, height)
        parts = left[0, 0, first * height :], right, total[first * height], packed
        sizes = examples, step, positions, last - first, right.size(2) // width, left.size(2)
        kernel(*(part.data_ptr() for part in parts), *sizes, scale)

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
    factor = factor.detach()
    return (functional.pad(factor, (0, missing)) if missing else factor).contiguous()


@functools.cache
def _compile() -> tuple[Any, int, int, Any]:
    """Return the kernel, its tile's height and width, and the engine that must outlive it."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    # A tile is some vectors wide, and leaves a few registers for the factors.
    if features.get("avx512f"):
        lanes, height, vectors = 16, 4, 4
    else:
        lanes, height, vectors = 8 if features.get("avx") else 4, 6, 2
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features.flatten(), opt=3, jit=True
    )
    module = binding.parse_assembly(str(_write(lanes, height, vectors)))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(
        None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 6, ctypes.c_float
    )
    return signature(engine.get_function_address("add_squares")), height, vectors * lanes, engine


def _write(lanes: int, height: int, vectors: int) -> Any:
    """Return LLVM's code that sums in `total` the squared tiles of each pair of strips.

    A strip is the columns of a factor that one tile needs. As in BLAS, strips are first copied to
    where they can be read in order.
    """
    from llvmlite import ir

    real, integer = ir.FloatType(), ir.IntType(64)
    vector, module = ir.VectorType(real, lanes), ir.Module()
    kinds = ir.FunctionType(ir.VoidType(), [real.as_pointer()] * 4 + [integer] * 6 + [real])
    function = ir.Function(module, kinds, "add_squares")
    left, right, total, packed = function.args[:4]
    examples, step, positions, lefts, rights, rows, scale = function.args[4:]
    multiply_add = ir.Function(
        module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
    )
    hints = ir.FunctionType(ir.VoidType(), [vector.as_pointer()] + [ir.IntType(32)] * 3)
    prefetch = ir.Function(module, hints, "llvm.prefetch.p0")
    code = ir.IRBuilder(function.append_basic_block())
    places = list(itertools.product(range(height), range(vectors)))
    tile, squares = ({place: code.alloca(vector) for place in places} for _ in range(2))
    width = vectors * lanes
    strip = code.alloca(real, _CACHED_TOKENS * width)  # of the right factor
    strip.align = 64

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

    def numbers(matrix: Any, start: Any, count: int) -> Any:
        return code.bitcast(code.gep(matrix, [start]), ir.VectorType(real, count).as_pointer())

    def copy(source: Any, start: Any, target: Any, place: Any, count: int) -> None:
        values = code.load(numbers(source, start, count), align=4)
        code.store(values, numbers(target, at(place, count, 0), count), align=4)

    def repeated(number: Any) -> Any:
        first = code.insert_element(vector(ir.Undefined), number, integer(0))
        return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

    def add_product(cell: Any, first: Any, second: Any) -> None:
        code.store(code.call(multiply_add, [first, second, code.load(cell)]), cell)

    def add_tile(row: Any, column: Any, count: Any, is_first: Any) -> None:
        starts = (at(at(at(row, height, x), rights, column), width, y * lanes) for x, y in places)
        targets = [numbers(total, start, lanes) for start in starts]
        for target in targets:  # they are far apart, and would each miss the cache at the end
            code.call(prefetch, [target, *map(ir.IntType(32), (1, 2, 1))])
        for cell in squares.values():
            code.store(vector(None), cell)
        with loop(count) as example:
            for cell in tile.values():
                code.store(vector(None), cell)
            with loop(positions) as position:
                token = at(example, positions, position)
                starts = (at(token, width, part * lanes) for part in range(vectors))
                parts = [code.load(numbers(strip, start, lanes), align=4) for start in starts]
                for line, part in places:
                    place = at(at(row, _PACKED_TOKENS, token), height, line)
                    number = code.load(code.gep(packed, [place]))
                    add_product(tile[line, part], repeated(number), parts[part])
            for place, cell in tile.items():
                add_product(squares[place], code.load(cell), code.load(cell))
        for place, target in zip(places, targets, strict=True):
            before = code.select(is_first, vector(None), code.load(target, align=4))
            parts = [code.load(squares[place]), repeated(scale), before]
            code.store(code.call(multiply_add, parts), target, align=4)

    with loop(code.sdiv(at(step, 1, code.sub(examples, integer(1))), step)) as block:
        done = code.mul(block, step)
        rest = code.sub(examples, done)
        count = code.select(code.icmp_signed("<", rest, step), rest, step)
        tokens = code.mul(count, positions)
        with loop(tokens) as token, loop(lefts) as row:
            start = at(at(done, positions, token), rows, at(row, height, 0))
            copy(left, start, packed, at(row, _PACKED_TOKENS, token), height)
        with loop(rights) as column:
            with loop(tokens) as token:
                start = at(at(at(done, positions, token), rights, column), width, 0)
                copy(right, start, strip, token, width)
            with loop(lefts) as row:
                add_tile(row, column, count, code.icmp_signed("==", block, integer(0)))
    code.ret_void()
    return module
