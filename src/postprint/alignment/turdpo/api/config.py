"""The trainer's options, and those of TRL that it refuses."""

from dataclasses import dataclass, fields
from typing import Any

from trl.trainer.dpo_config import DPOConfig

from postprint.core.errors import InputError
from ..options import LossOptions

# Options that would have no effect, and the values at which they ask for none. Most change TRL's
# loss, which is replaced.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "loss_type": (["sigmoid"],),
    "loss_weights": (None, [1.0]),
    "label_smoothing": (0.0,),
    "ld_alpha": (None,),
    "use_weighting": (False,),
    "f_divergence_type": ("reverse_kl",),
    "f_alpha_divergence_coef": (DPOConfig.f_alpha_divergence_coef,),
    "discopop_tau": (DPOConfig.discopop_tau,),
    "label_smoothing_factor": (0.0,),
    "padding_free": (False,),
}


@dataclass
class TURDPOConfig(DPOConfig):
    """All of `DPOConfig`, and the options of TUR-DPO.

    Attributes:
        tur_gamma: The strength of the reward's offset. 0 turns it off.
        tur_mix: The semantic signal's share of the reward; topology has the rest.
        tur_lambda: The reward's penalty on uncertainty.
        tur_tau_w: A pair's weight is this over 1 plus its mean uncertainty, and at most 1.
        tur_w_min: The least weight.
        tur_shaping: `target` moves the policy toward the reward. `paper` is the sign that the
            paper prints, which moves it away.
        tur_weighting: Whether uncertainty sets the weights. A `weight` column always counts.
        tur_calibrate: Whether to fit the reward's slopes to the training labels.
        tur_fast_head: On a CPU, whether to run the output layer in small tiles, and not at prompt
            and padding positions. Other devices are left to TRL.
    """

    tur_gamma: float = LossOptions.gamma
    tur_mix: float = LossOptions.mix
    tur_lambda: float = LossOptions.lambda_
    tur_tau_w: float = LossOptions.tau_w
    tur_w_min: float = LossOptions.w_min
    tur_shaping: str = LossOptions.shaping
    tur_weighting: bool = LossOptions.weighting
    tur_calibrate: bool = LossOptions.calibrate
    tur_fast_head: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        read_terms(self)


def read_terms(args: DPOConfig | None) -> LossOptions:
    """Return a configuration's terms, which for a plain `DPOConfig` are the defaults.

    Raises:
        InputError: It has an option that TUR-DPO would ignore.
    """
    for name, allowed in _NEUTRAL.items():
        if (value := getattr(args, name, allowed[0])) not in allowed:
            raise InputError(
                f"{name}={value!r} would have no effect in TUR-DPO. Leave it at {allowed[0]!r}."
            )
    if args and args.sync_ref_model and args.precompute_ref_log_probs:
        raise InputError(
            "sync_ref_model moves the reference, so precompute_ref_log_probs would keep stale "
            "values. Turn one of them off."
        )
    options = {field.name: f"tur_{field.name.rstrip('_')}" for field in fields(LossOptions)}
    return LossOptions(
        **{name: getattr(args, key) for name, key in options.items() if hasattr(args, key)}
    )
