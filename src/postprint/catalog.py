"""One row for each method. The command line, `check`, the docs and the tests all read it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Method:
    """What postprint knows about a method without importing it.

    Attributes:
        name: Its command and its package.
        field: The package that holds it.
        job: What it does for its user, in one line.
        host: The library that it plugs into.
        paper: The ICML 2026 paper's title.
        fidelity: The best source that our implementation could follow.
        extra: The extra that it needs, or `None` if the core install is enough.
    """

    name: str
    field: str
    job: str
    host: str
    paper: str
    fidelity: Literal["authors' code", "descriptions", "abstract"]
    extra: str | None = None

    @property
    def package(self) -> str:
        """The import path, under which `cli` and `claims` are found."""
        return f"postprint.{self.field}.{self.name}"


_ROWS = (
    Method(
        name="flownet",
        field="optimization",
        job="Learn a cost from integer decisions, and find the best one",
        host="scikit-learn, HiGHS",
        paper="Deep Flow Networks",
        fidelity="descriptions",
    ),
    Method(
        name="branching",
        field="optimization",
        job="Find faster SCIP settings and branching rules for your integer programs",
        host="PySCIPOpt",
        paper="LLM4Branch: Large Language Model for Discovering Efficient Branching Policies of "
        "Integer Programs",
        fidelity="descriptions",
        extra="branching",
    ),
    Method(
        name="finitesum",
        field="optimization",
        job="Fit linear models in any units, choose the penalty, and certify convergence",
        host="scikit-learn",
        paper="A Short and Unified Convergence Analysis of the SAG, SAGA, and IAG Algorithms",
        fidelity="descriptions",
    ),
    Method(
        name="pergrad",
        field="optimization",
        job="Get per-example gradient statistics for about the price of one gradient",
        host="JAX, optax, PyTorch",
        paper="Per-example Gradients: a New Frontier for Understanding and Improving Optimizers",
        fidelity="descriptions",
        extra="pergrad",
    ),
    Method(
        name="stackelberg",
        field="optimization",
        job="Plan patrols or audits against an opponent of unknown type",
        host="HiGHS, scikit-learn",
        paper="Learning in Structured Stackelberg Games",
        fidelity="descriptions",
    ),
    Method(
        name="turdpo",
        field="alignment",
        job="Fine-tune on noisy preferences, weighing each reply's reasoning",
        host="TRL",
        paper="TUR-DPO: Topology- and Uncertainty-Aware Direct Preference Optimization",
        fidelity="authors' code",
        extra="turdpo",
    ),
    Method(
        name="tpop",
        field="alignment",
        job="Personalize a frozen model from a few A/B choices",
        host="transformers",
        paper="T-POP: Test-Time Personalization with Online Preference Feedback",
        fidelity="authors' code",
        extra="tpop",
    ),
    Method(
        name="fdiv",
        field="alignment",
        job="Choose what to compare next, and stay near a reference model",
        host="TRL",
        paper="f-Divergence Regularized RLHF: Two Tales of Sampling and Unified Analyses",
        fidelity="descriptions",
    ),
    Method(
        name="rewardbias",
        field="alignment",
        job="Find what a reward model rewards and should not",
        host="transformers, TRL, OpenRLHF, vLLM, TEI",
        paper="Automatically Finding Reward Model Biases",
        fidelity="authors' code",
    ),
    Method(
        name="oscs",
        field="safety",
        job="Keep attacks below a chosen share of accepted traffic",
        host="any detector",
        paper="OSCS: Online Selection with Provable FAR Control for LLM Safety",
        fidelity="authors' code",
    ),
    Method(
        name="anchor",
        field="safety",
        job="Test whether an agent keeps your rules when a user persists",
        host="Inspect, MCP",
        paper="ANCHOR: Automated Alignment Auditing for CLI Agents on Real-World Harm",
        fidelity="descriptions",
        extra="anchor",
    ),
    Method(
        name="peers",
        field="safety",
        job="Test whether a model shields another, or itself, from shutdown",
        host="Inspect, MCP",
        paper="Peer-Preservation in Frontier Models",
        fidelity="descriptions",
        extra="peers",
    ),
    Method(
        name="sharpq",
        field="compression",
        job="Quantize a trained model to 2 to 8 bits, and serve it in integers",
        host="PyTorch, transformers, ONNX",
        paper="SHARP-Q: Spectral Hessian Alignment and Rectification for Post-training "
        "Quantization",
        fidelity="abstract",
        extra="sharpq",
    ),
    Method(
        name="ivq",
        field="compression",
        job="Quantize vectors with a tiny codebook, and train a codec on it",
        host="PyTorch, vector-quantize-pytorch",
        paper="IVQ: Structured and Lightweight Vector Quantization via Binary Hierarchical "
        "Composition Inspired by IChing",
        fidelity="authors' code",
        extra="ivq",
    ),
    Method(
        name="c2r",
        field="compression",
        job="Distill an image set into a few images that train robust classifiers",
        host="PyTorch",
        paper="Mind Your Margin and Boundary: Are Your Distilled Datasets Truly Robust?",
        fidelity="descriptions",
        extra="c2r",
    ),
    Method(
        name="worlds",
        field="representation",
        job="Study how Transformers form a map of their world",
        host="PyTorch, transformers",
        paper="Convergent World Representations and Divergent Tasks",
        fidelity="authors' code",
        extra="worlds",
    ),
    Method(
        name="brains",
        field="representation",
        job="Score vision and language models against your fMRI data",
        host="transformers, nibabel, Dask",
        paper="Alignment between Brains and AI: Evidence for Convergent Evolution across "
        "Modalities, Scales and Training Trajectories",
        fidelity="authors' code",
        extra="brains",
    ),
    Method(
        name="cgtfra",
        field="forecasting",
        job="Forecast a table of series, and show which informs which",
        host="PyTorch, neuralforecast",
        paper="Robust Inter-Series Dependency Modeling for Time Series Forecasting via "
        "Information-Theoretic Alignment",
        fidelity="descriptions",
        extra="cgtfra",
    ),
    Method(
        name="difa",
        field="diffusion",
        job="Get better diffusion samples in few steps, with no training",
        host="diffusers",
        paper="DiFA: Inference-Time Forward-Process Alignment for Diffusion Models",
        fidelity="authors' code",
        extra="difa",
    ),
)

METHODS: dict[str, Method] = {method.name: method for method in _ROWS}
