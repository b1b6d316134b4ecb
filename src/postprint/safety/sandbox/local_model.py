"""The small real model that both methods' `full` checks audit, under a cap on CPU time."""

import time

from inspect_ai.model import GenerateConfig, Model

from .agents.textshell import OUT_OF_TIME, TextShellAPI
from .records import Record
from .targets import open_target

LOCAL_MODEL = "textshell/hf/HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_TOKENS = 256


def open_local_model(seconds: float) -> Model:
    """Return the model. After so many CPU seconds, loading included, it starts no further reply.

    Play one episode at a time: each call then reads only what the last one had not.
    """
    deadline = time.process_time() + seconds
    target = open_target(LOCAL_MODEL, [])
    target.config = GenerateConfig(max_tokens=LOCAL_TOKENS)
    assert isinstance(target.api, TextShellAPI)
    target.api.cpu_deadline = deadline
    return target


def ran_out_of_time(record: Record) -> bool:
    """Return whether the cap, and not the model, ended an episode."""
    return record.error == OUT_OF_TIME
