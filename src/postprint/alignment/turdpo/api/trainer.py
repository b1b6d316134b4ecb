"""`DPOTrainer`, with each pair's loss shifted and weighted by its reasoning graphs."""

# TRL annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from datasets import Dataset, IterableDataset  # type: ignore[import-untyped]
from peft import PeftModel
from torch import Tensor
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer

from postprint.alignment.preferences import Preferences
from postprint.core.errors import InputError, warn
from postprint.llm import ChatModel
from ..algorithm import calibration
from ..algorithm.extractors import Extractor, GraphFunction
from ..algorithm.loss import turdpo_loss
from . import annotation, trl_hooks
from .calibrator import Calibrator, check_agreement
from .config import read_terms
from .trl_hooks import OFFSET, WEIGHT, Batch

CALIBRATOR_FILE = "turdpo.json"
_REFERENCE_FILE = "reference.safetensors"


class TURDPOTrainer(DPOTrainer):
    """TRL's `DPOTrainer` with the loss of TUR-DPO. It takes all of its parent's arguments.

    `args` is a `TURDPOConfig`, or a `DPOConfig` for the default terms. A data set may be
    anything that `annotate` takes, and is annotated unless it has the signal columns.
    `evaluate` also gives the `accuracy` and the `ece` of the policy alone.

    Args:
        model: As in `DPOTrainer`, like the next four and any others.
        ref_model: The reference, if it is not the model as it starts.
        args: The configuration.
        data_collator: What makes a batch.
        train_dataset: The pairs, to which the calibrator is fitted.
        extractor: As in `annotate`.
        llm: As in `annotate`.

    Attributes:
        calibrator: The frozen map from signals to rewards, which evaluation uses too.
        dropped: The training pairs left out, by reason.
    """

    def __init__(
        self,
        model: Any,
        ref_model: Any = None,
        args: DPOConfig | None = None,
        data_collator: Any = None,
        train_dataset: annotation.Source | None = None,
        *others: Any,
        extractor: str | GraphFunction = "rules",
        llm: str | ChatModel | None = None,
        **options: Any,
    ) -> None:
        trl_hooks.check_hooks()
        self._terms, self._extractor = read_terms(args), Extractor(extractor, llm=llm)
        has_adapter = options.get("peft_config") is not None or isinstance(model, PeftModel)
        if args and args.sync_ref_model and has_adapter:
            raise InputError(
                "sync_ref_model needs a reference model of its own, which LoRA does not keep. "
                "Train all the weights, or keep the reference fixed."
            )
        # The first process fills the caches that the others then read.
        with args.main_process_first() if args else contextlib.nullcontext():
            preferences = _load(train_dataset, "train_dataset")
            signals = annotation.get_signals(preferences.pairs, self._extractor)
        weights = self._weights(preferences, signals)
        if not weights.any():
            raise InputError(
                "Every pair's weight is 0, so nothing would be learned. Raise the weight column, "
                "or tur_w_min."
            )
        self.calibrator = Calibrator(**vars(calibration.fit_reward(signals, weights, self._terms)))
        if self._terms.gamma:
            check_agreement(signals)
        self._margins: list[Tensor] = []

        self._unprepared: Dataset | None = self._with_terms(preferences, signals)
        super().__init__(
            model, ref_model, args, data_collator, self._unprepared, *others, **options
        )
        trl_hooks.check_hooks(self)
        self.data_collator = trl_hooks.TermsCollator(self.data_collator)
        too_long = len(preferences.pairs) - len(cast(Dataset, self.train_dataset))
        self.dropped = {**preferences.dropped, "too_long": too_long}

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Any:
        """Run the parent's pass, for its metrics, and form the loss from what the model gave."""
        batch, recorder = trl_hooks.without_terms(inputs), trl_hooks.Recorder(model)
        if not self.precompute_ref_logps:
            # With LoRA there is no reference model, and the parent turns the adapter off instead.
            reference = self.compute_ref_log_probs(self.ref_model or self.model, batch)
            batch["ref_chosen_logps"], batch["ref_rejected_logps"] = reference
        with trl_hooks.setting(self, "precompute_ref_logps", True), self._head():
            result = super().compute_loss(recorder, batch, return_outputs, num_items_in_batch)

        # Prompt tuning puts its virtual tokens before the real ones.
        positions = batch["input_ids"].size(1) - 1
        chosen, rejected = recorder.outputs.log_probs[:, -positions:].sum(dim=1).chunk(2)
        chosen = chosen - batch["ref_chosen_logps"]
        rejected = rejected - batch["ref_rejected_logps"]
        offset, weight = inputs[OFFSET].to(chosen), inputs[WEIGHT].to(chosen)
        loss = turdpo_loss(chosen, rejected, offset, weight, self.beta)
        if self.aux_loss_enabled:
            loss = loss + self.router_aux_loss_coef * recorder.outputs.aux_loss
        if not model.training:
            margins = self.beta * (chosen - rejected).detach()
            self._margins.append(self.accelerator.gather_for_metrics(margins).cpu())
        return (loss, result[1]) if return_outputs else loss

    def compute_ref_log_probs(self, model: Any, inputs: Batch) -> Any:
        """Return the reference's log-probabilities of the chosen and the rejected replies."""
        with self._head():
            return super().compute_ref_log_probs(model, trl_hooks.without_terms(inputs))

    def evaluation_loop(self, *arguments: Any, **options: Any) -> Any:
        """Add the scores of the policy alone. Adding the reward would hide what it has learned."""
        self._margins.clear()
        output: Any = super().evaluation_loop(*arguments, **options)
        prefix = options.get("metric_key_prefix", "eval")
        if self._margins:  # `dataloader_drop_last` can leave no batch
            margins = torch.cat(self._margins).double().numpy()
            # The user's `compute_metrics` may have taken these names.
            output.metrics.setdefault(f"{prefix}_accuracy", calibration.accuracy(margins))
            output.metrics.setdefault(f"{prefix}_ece", calibration.calibration_error(margins))
        return output

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the model as the parent does, and the calibrator beside it as `turdpo.json`."""
        if self.args.should_save:
            self.calibrator.save(Path(output_dir or str(self.args.output_dir), CALIBRATOR_FILE))
        super().save_model(output_dir, _internal_call)

    def _head(self) -> contextlib.AbstractContextManager[None]:
        is_wanted = getattr(self.args, "tur_fast_head", False) and self.args.device.type == "cpu"
        return trl_hooks.fast_head() if is_wanted else contextlib.nullcontext()

    def _weights(self, preferences: Preferences, signals: calibration.Array) -> calibration.Array:
        weights = calibration.pair_weights(signals, self._terms)
        return weights * annotation.given_weights(preferences.pairs)

    def _with_terms(self, preferences: Preferences, signals: calibration.Array) -> Dataset:
        records = annotation.with_signals(preferences.pairs, signals)
        offsets = calibration.pair_offsets(signals, self.calibrator, self._terms).tolist()
        weights = self._weights(preferences, signals).tolist()
        for record, offset, weight in zip(records, offsets, weights, strict=True):
            record[OFFSET], record[WEIGHT] = offset, weight
        return annotation.to_dataset(records)

    def _prepare_dataset(
        self, dataset: Any, processing_class: Any, args: Any, dataset_name: str
    ) -> Any:
        if dataset is self._unprepared:
            self._unprepared = None
        else:
            preferences = _load(dataset, f"{dataset_name} data")
            signals = annotation.get_signals(preferences.pairs, self._extractor)
            dataset = self._with_terms(preferences, signals)
        prepared: Any = super()._prepare_dataset(dataset, processing_class, args, dataset_name)
        if lost := len(dataset) - len(prepared):
            cause = f"{dataset_name} data: the prompt fills `max_length` ({args.max_length}) in"
            if not len(prepared):
                raise InputError(f"{cause} every pair. Raise it.")
            warn("prompts_too_long", f"{cause} {lost:,} pairs, which were left out.")
        return prepared

    def _set_signature_columns_if_needed(self) -> None:
        if self._signature_columns is None:
            super()._set_signature_columns_if_needed()
            cast(list[str], self._signature_columns).extend([OFFSET, WEIGHT])

    # TRL leaves a moving reference out of its checkpoints, so a resumed run would start it afresh.

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if (reference := self._moving_reference()) and self.args.should_save:
            safetensors.torch.save_model(reference, str(Path(output_dir, _REFERENCE_FILE)))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and (reference := self._moving_reference()):
            if (path := Path(checkpoint, _REFERENCE_FILE)).exists():
                safetensors.torch.load_model(reference, path)
            else:
                warn("reference_reset", f"{checkpoint}: it holds no reference, so that restarts.")

    def _moving_reference(self) -> Any:
        is_sharded = self.is_deepspeed_enabled or self.is_fsdp_enabled
        moves = getattr(self.args, "sync_ref_model", False)
        return self.accelerator.unwrap_model(self.ref_model) if moves and not is_sharded else None

    def _send_telemetry(self) -> None:
        """Send nothing. TRL would report each new trainer to the Hugging Face hub."""


def _load(dataset: annotation.Source | None, name: str) -> Preferences:
    if dataset is None:
        raise InputError(f"{name} is missing. Give the pairs to train on.")
    if isinstance(dataset, IterableDataset):
        raise InputError(
            f"{name}: a stream cannot be annotated and calibrated beforehand. "
            "Use Dataset.from_list(list(stream.take(n)))."
        )
    return annotation.load_pairs(dataset, name=name)
