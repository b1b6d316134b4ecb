"""A trained model with its world: ask it, score it, look inside, save it."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch

from postprint.core.arrays import Floats
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.checks import MAX_ITEMS, check_count, check_seed
from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike, check_writable
from postprint.core.runs import check_run
from postprint.core.serialization import rebuild
from postprint.core.voice import if_flags
from postprint.models.checkpoints import to_arrays, to_tensors
from postprint.models.devices import choose_device
from ..algorithm import evaluation, networks
from ..algorithm.evaluation import Score
from ..algorithm.questions import Question
from ..algorithm.sampling import draw, stream
from ..algorithm.tasks import BUILT_IN, Task
from ..algorithm.tokenization import Format, make_format
from ..options import MODEL_FILE, SIZES, Shape
from .task_lookup import REGISTERED
from .world import World, find_entity

_KIND = "worlds.model"
_RECORDED = ("size", "seed", "steps", "seconds", "history")


@dataclass(eq=False, repr=False, kw_only=True)
class WorldModel:
    """A Transformer that has learned tasks about a world. `train` and `load` make one.

    Attributes:
        world: The entities that it knows.
        size: `small` or `paper`.
        seed: Of its first weights and its examples.
        steps: How long it was trained.
        seconds: The CPU time that this took.
        history: The `step`, `loss` and `probe_r2` at about ten points of the training.
    """

    world: World
    size: str
    seed: int
    steps: int
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    _shape: Shape
    _format: Format
    _network: networks.Decoder
    _definitions: dict[str, Task] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<WorldModel of {len(self.world):,} entities: {', '.join(self.tasks)}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of its tasks."""
        return tuple(self._format.questions)

    @property
    def format(self) -> str:
        """`compact` or `text`."""
        return self._format.name

    @property
    def layers(self) -> range:
        """Its layers' numbers. Layer 0 is the embedding, and layer `i` follows block `i`."""
        return range(self._shape.layers + 1)

    @property
    def headline_layer(self) -> int:
        """The embedding in `compact`. In `text` the last layer but one, as in the paper."""
        return 0 if self.format == "compact" else max(self._shape.layers - 1, 1)

    def ask(self, task: str, *ids: object) -> float | str | None:
        """Return the model's answer: a number in the plane's units, or a label.

        `None` is an answer that could not be parsed. An entity is given by its id, its token, or
        a name that no other has.
        """
        check_choice("task", task, self.tasks)
        fewest, most = self._format.questions[task].arities
        if not fewest <= len(ids) <= most:
            count = fewest if fewest == most else f"{fewest} to {most}"
            raise InputError(f"{task}: expected {count} entities, found {len(ids)}.")
        rows = [find_entity(self.world, each) for each in ids]
        if repeated := [each for each, row in zip(ids, rows, strict=True) if rows.count(row) > 1]:
            raise InputError(f'{task}: "{repeated[0]}" is given twice. Give distinct entities.')
        found: float | str = evaluation.answer(
            self._network, self._format, task, np.array([rows])
        ).item()
        return None if found == "" or found != found else found

    def evaluate(self, n: int = 1000, *, seed: int = 0) -> dict[str, Score]:
        """Score each task on `n` examples whose sets of entities training never drew."""
        check_count("n", n, most=MAX_ITEMS)
        check_seed(seed)
        tasks, rng = definitions(self), stream(seed, "evaluate")
        groups = draw(self.world.positions, tasks, n * len(tasks), rng, split="evaluation")
        return evaluation.score_tasks(self._network, self._format, groups)

    def representations(self, layer: int | None = None) -> Floats:
        """Return the residual stream for each entity, `(n, width)`, by default at the headline."""
        layer = self.headline_layer if layer is None else layer
        layer = check_count("layer", layer, least=0, most=self.layers[-1])
        return all_representations(self)[layer]

    def save(self, path: PathLike) -> Path:
        """Write the model and its world into a folder, or to a `.safetensors` file."""
        file = check_writable(_file_of(path))
        world = {x.name: getattr(self.world, x.name) for x in dataclasses.fields(self.world)}
        arrays = to_arrays(self._network.state_dict())
        arrays["world"] = world.pop("positions")
        settings = {name: getattr(self, name) for name in _RECORDED} | {
            "format": self.format,
            "shape": self._shape,
            "questions": list(self._format.questions.values()),
            "world": world,
        }
        save_artifact(file, kind=_KIND, format_version=1, settings=settings, arrays=arrays)
        return file

    @classmethod
    def load(cls, path: PathLike, *, device: str = "auto") -> Self:
        """Read what `save` or `train(out=...)` wrote. No code is run."""
        file, chosen = _file_of(path), choose_device(device)
        check_run(Path(path))
        if not file.exists() and file.with_name("run.json").exists():
            raise InputError(
                f"{path}: holds no finished model. Run its train command again to resume it, "
                "or name a folder under a study's models."
            )
        with open_artifact(file, kind=_KIND, newest_version=1) as saved:
            settings, arrays = saved.settings, dict(saved.arrays)
            world = rebuild(World, {**settings["world"], "positions": arrays.pop("world")})
            if world.positions.shape != (len(world), 2) or len(world.tokens) != len(world):
                raise ValueError("its positions do not match its entities")
            check_choice("size", settings["size"], SIZES)
            questions = [rebuild(Question, x) for x in settings["questions"]]
            shape, format = rebuild(Shape, settings["shape"]), settings["format"]
            spelling = make_format(format, world.tokens, questions)
            network = networks.build(settings["size"], shape, spelling, 0)
            try:
                network.load_state_dict(to_tensors(arrays))
            except RuntimeError:
                raise ValueError("its weights do not fit its network") from None
            recorded = {name: settings[name] for name in _RECORDED}
        network.to(chosen)
        return cls(**recorded, world=world, _shape=shape, _format=spelling, _network=network)


def as_model(model: WorldModel | PathLike, device: str = "auto") -> WorldModel:
    """Return a model, loading it if it is a path."""
    if isinstance(model, WorldModel):
        return model
    if not (isinstance(model, str) or hasattr(model, "__fspath__")):
        raise InputError(f"expected a WorldModel or its folder, found {type(model).__name__}.")
    return WorldModel.load(model, device=device)


def all_representations(model: WorldModel) -> list[Floats]:
    """Return a model's representations at each of its layers."""
    return evaluation.read_streams(model._network, model._format, model.tasks[0])


def definitions(model: WorldModel, given: Sequence[Task] = ()) -> list[Task]:
    """Return the code of a model's tasks: as given, as trained with, or as registered."""
    known = REGISTERED | BUILT_IN | model._definitions | {task.name: task for task in given}
    for task in given:
        check_choice("define", task.name, model.tasks)
    for name, question in model._format.questions.items():
        if name not in known:
            remedy = if_flags("Give --define file.py:name.", otherwise="Call register_task.")
            raise InputError(
                f'the task "{name}" is yours, and a saved model holds no code. {remedy}'
            )
        arities, is_number = known[name].arities, known[name].kind == "number"
        if (arities[0], arities[-1]) != question.arities or is_number == bool(question.labels):
            raise InputError(f"{name}: its arity or kind is not what the model was trained on.")
    return [known[name] for name in model.tasks]


def untrained_copy(model: WorldModel) -> WorldModel:
    """Return the model as it was before its first step."""
    network = networks.build(model.size, model._shape, model._format, model.seed)
    return dataclasses.replace(model, _network=network.to(model._network.device))


def grown_copy(model: WorldModel, world: World, seed: int) -> WorldModel:
    """Return a copy that can read the new entities of a larger world, and knows nothing of them."""
    format = make_format(model.format, world.tokens, list(model._format.questions.values()))
    network = copy.deepcopy(model._network)
    fresh = networks.build(model.size, model._shape, format, seed).embedding.to(network.device)
    with torch.no_grad():
        fresh.weight[: model._format.size] = network.embedding.weight
    network.embedding = fresh
    return dataclasses.replace(model, world=world, _format=format, _network=network)


def _file_of(path: PathLike) -> Path:
    path = Path(path)
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL_FILE
