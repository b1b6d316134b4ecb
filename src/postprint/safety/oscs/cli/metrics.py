"""`GET /metrics`: a gate's status, for Prometheus."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from ..algorithm.status import ASSURANCES, SUSPECTS

_GAUGES = {
    "alpha": ("oscs_alpha", "The target."),
    "estimated_far": ("oscs_visible_far", "Attacks that the gate can see among accepted items."),
    "attack_share": ("oscs_attack_share", "Estimated attacks in the traffic."),
    "since_change": ("oscs_items_since_change", "Items that the estimates rest on."),
}
_WARNINGS = (
    "benign_drift",
    "high_attack_share",
    "target_at_risk",
    "target_unreachable",
    "save_failed",
)


def render(status: dict[str, Any], accept: str) -> tuple[bytes, str]:
    """Return the body and its media type, in the format that an `Accept` header asks for."""
    registry = CollectorRegistry()
    registry.register(_Status(status))
    encode, media_type = choose_encoder(accept)
    return encode(registry), media_type


class _Status(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        items = CounterMetricFamily("oscs_items", "Items decided.", labels=["outcome"])
        items.add_metric(["accepted"], status["accepted"])
        items.add_metric(["rejected"], status["seen"] - status["accepted"] - status["invalid"])
        items.add_metric(["invalid"], status["invalid"])
        yield items
        for key, (name, meaning) in _GAUGES.items():
            if status[key] is not None:
                yield GaugeMetricFamily(name, meaning, status[key])
        codes = [notice["code"] for notice in status["warnings"]]
        for name, label, values, present in (
            ("oscs_assurance", "assurance", ASSURANCES, [status["assurance"]]),
            ("oscs_suspects", "cause", SUSPECTS, [status["suspects"]]),
            ("oscs_warning", "code", _WARNINGS, codes),
        ):
            flags = GaugeMetricFamily(name, f"1 for each {label} in the status.", labels=[label])
            for value in values:
                flags.add_metric([value], float(value in present))
            yield flags
