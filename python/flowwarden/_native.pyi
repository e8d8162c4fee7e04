from typing import Any, Literal, Self, TypeAlias, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "Input",
    "Model",
    "__version__",
    "detect",
    "draw_interpolations",
    "fit",
    "inspect",
    "list_recipes",
    "mark_noisy_rows",
    "read_flows",
    "read_table",
    "write_interpolations",
]
__version__: str

_Column: TypeAlias = tuple[str, NDArray[np.float32], list[str] | None]
_Interpolations: TypeAlias = tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.float32]]

@type_check_only
class Predictions(TypedDict):
    classes: NDArray[np.uintp]
    probabilities: NDArray[np.float32]
    warnings: list[str]

@type_check_only
class Attributions(TypedDict):
    positions: NDArray[np.uint64]
    contributions: NDArray[np.float32]
    base_values: NDArray[np.float32]
    outputs: NDArray[np.float32]
    importance: list[float]
    predictions: list[int]
    method: str
    target: str
    unit: Literal["log-odds", "probability"]
    warnings: list[str]

@type_check_only
class TableResult(TypedDict):
    columns: list[_Column]
    positions: NDArray[np.uint64]
    class_names: list[str]
    labels: NDArray[np.uint32]
    benign: list[str]
    origin: str
    excluded_columns: list[str]
    warnings: list[str]

@final
class Input:
    @staticmethod
    def from_files(
        paths: list[str],
        *,
        label: str | None,
        labels: str | None,
        benign: list[str],
        local_networks: list[str],
        cap: int | None,
        skip_bad_rows: bool,
        ignore: list[str],
        keep: list[str],
        categorical: list[str],
        portable: bool,
        families: bool,
        feature_set: str | None,
    ) -> Input: ...
    @staticmethod
    def from_array(array: NDArray[Any], names: list[str]) -> Input: ...
    @staticmethod
    def from_columns(columns: list[_Column]) -> Input: ...
    def set_origin(self, origin: str | None, feature_set: str | None) -> None: ...
    def set_labels(
        self, class_names: list[str], labels: NDArray[np.uint32], benign: list[str], extra_benign: list[str]
    ) -> None: ...
    def set_weights(self, weights: NDArray[np.float32]) -> None: ...

@final
class Model:
    def __new__(cls, content: bytes) -> Self: ...
    @staticmethod
    def load(path: str) -> Model: ...
    def save(self, path: str) -> None: ...
    @property
    def recipe(self) -> str: ...
    @property
    def task(self) -> Literal["multiclass", "binary", "two-stage", "attack-type"]: ...
    @property
    def seed(self) -> int: ...
    @property
    def threshold(self) -> float: ...
    @property
    def column_names(self) -> list[str]: ...
    @property
    def class_names(self) -> list[str]: ...
    @property
    def benign_labels(self) -> list[str]: ...
    def predict(self, data: Input, with_probabilities: bool, thread_count: int) -> Predictions: ...
    def explain(
        self,
        data: Input,
        *,
        method: str,
        target: str | None,
        max_rows: int | None,
        samples: int,
        background: Input | None,
        seed: int | None,
        thread_count: int,
    ) -> Attributions: ...

def fit(
    data: Input,
    *,
    recipe: str,
    settings: list[tuple[str, str]],
    epochs: int | None,
    task: str,
    seed: int,
    keep_duplicates: bool,
    warm_start: Model | None,
    thread_count: int,
) -> tuple[Model, list[float]]: ...
def list_recipes() -> list[tuple[str, str]]: ...
def read_table(data: Input) -> TableResult: ...
def inspect(data: Input) -> tuple[str, list[str]]: ...
def read_flows(
    paths: list[str], *, feature_set: str, labels: str | None, local_networks: list[str]
) -> tuple[list[tuple[str, NDArray[Any], list[str] | None, bool]], list[str]]: ...
def detect(
    paths: list[str],
    *,
    model: Model | None,
    baseline: str | None,
    indicators: list[str],
    allow: str,
    local_networks: list[str],
) -> tuple[str, list[str]]: ...
def draw_interpolations(
    x: NDArray[Any],
    labels: NDArray[np.uint32],
    rows_to_add: list[int],
    *,
    method: str,
    neighbor_count: int,
    borderline_neighbor_count: int,
    seed: int,
    thread_count: int,
) -> _Interpolations: ...
def write_interpolations(
    x: NDArray[Any], interpolations: _Interpolations, out: NDArray[Any], thread_count: int
) -> None: ...
def mark_noisy_rows(
    x: NDArray[Any],
    labels: NDArray[np.uint32],
    is_cleaned: list[bool],
    *,
    neighbor_count: int,
    uses_mode: bool,
    thread_count: int,
) -> NDArray[np.bool_]: ...
