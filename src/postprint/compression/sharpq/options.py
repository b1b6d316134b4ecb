"""What a run can be asked for, checked before any work."""

from dataclasses import dataclass

from postprint.core.checks import check_count
from postprint.core.errors import InputError, check_choice

METHODS = ("sharpq", "rtn", "adaround", "brecq", "qdrop", "gptq", "fimaq")
SAMPLES_PER_STEP = 32
STEPS = 200
RANK = 8
GROUP_SIZES = (16, 32, 64, 128, 256)  # those that ONNX Runtime multiplies


@dataclass(frozen=True, kw_only=True)
class QuantizeOptions:
    """The options of `quantize` that decide its result, once those left open are chosen."""

    weight_bits: int
    act_bits: int | None
    group_size: int | None
    method: str
    steps: int
    rank: int = RANK
    har: bool
    blocks: tuple[str, ...] | None = None
    skip: tuple[str, ...] = ()
    softmax_quantizer: str = "uniform"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("softmax_quantizer", self.softmax_quantizer, ("uniform", "log2"))
        self._check_whole("weight_bits", 2, 8)
        if self.act_bits is not None:
            self._check_whole("act_bits", 2, 8)
        if self.group_size is not None:
            self._check_whole("group_size", 0, max(GROUP_SIZES))
            if self.group_size not in GROUP_SIZES:
                raise InputError(
                    f"group_size: found {self.group_size}. Give one of "
                    f"{', '.join(map(str, GROUP_SIZES))}, or 0 for a step for each output channel."
                )
        self._check_whole("steps", 1, 1_000_000)
        self._check_whole("rank", 0, 100_000)
        self._check_whole("seed", 0, 2**32 - 1)

    @property
    def learns(self) -> bool:
        """Whether the method takes gradient steps."""
        return self.method not in ("rtn", "gptq")

    def _check_whole(self, name: str, low: int, high: int) -> None:
        count = check_count(name, getattr(self, name), least=low, most=high)
        object.__setattr__(self, name, count)
