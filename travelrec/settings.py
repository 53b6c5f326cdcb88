"""The user-configurable training settings, and their stored format."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal, get_args

from travelrec.errors import BadInputError, reject_unknown_keywords, require
from travelrec.options import require_in_range
from travelrec.records import RecordFormat

Recipe = Literal["fast", "paper"]
DEFAULT_LAYERS = {"fast": 2, "paper": 3}


@reject_unknown_keywords
@dataclass(frozen=True)
class Settings:
    """The options of a training run. An invalid value raises `BadInputError`."""

    metadata: bool = True
    ranker: bool = True
    recipe: Recipe = "fast"
    dim: int = 64
    layers: int | None = None  # Defaults to `DEFAULT_LAYERS[recipe]`.
    epochs: int | None = None  # The default depends on the size of the dataset.
    seed: int = 0
    device: str = "auto"
    blocks: int | None = None  # The number of user blocks. The default bounds the memory use of a block.
    currency: str | None = None  # Defaults to the most frequent currency in the data.
    rates: dict[str, float] = field(default_factory=dict)  # The value of one unit of each currency in `currency`.
    # The reference date, such as 2027-01-04. Defaults to the system date, or the last date in the data if earlier.
    as_of: str | None = None

    def __post_init__(self) -> None:
        require(self.recipe in get_args(Recipe), f"recipe must be fast or paper, got {self.recipe!r}.")
        bounds = {"dim": (1, 1024), "layers": (0, 8), "epochs": (1, 10**5), "seed": (0, 2**31), "blocks": (1, 10**4)}
        for name, (minimum, maximum) in bounds.items():
            value = getattr(self, name)
            if value is not None:
                require_in_range(name, value, minimum, maximum)
        if self.as_of is not None:
            try:
                object.__setattr__(self, "as_of", date.fromisoformat(str(self.as_of)[:10]).isoformat())
            except ValueError:
                raise BadInputError(f"as_of must be a date such as 2027-01-04, got {self.as_of!r}.") from None
        for currency, rate in self.rates.items():
            require(0 < rate < float("inf"), f"rates[{currency!r}] must be a finite number above 0, got {rate!r}.")

    def get_first_departure_date(self) -> date:
        """Return the earliest date of an available departure: the later of the system date and `as_of`."""
        return max(date.today(), date.fromisoformat(self.as_of) if self.as_of else date.min)

    @property
    def layer_count(self) -> int:
        return DEFAULT_LAYERS[self.recipe] if self.layers is None else self.layers

    @property
    def uses_ranker(self) -> bool:
        """Whether a ranker is trained. The `paper` recipe trains LightGCN only."""
        return self.ranker and self.recipe == "fast"


SETTINGS_FORMAT = RecordFormat(
    Settings,
    {
        "metadata": "metadata",
        "ranker": "ranker",
        "recipe": "recipe",
        "dim": "dim",
        "layers": "layers",
        "epochs": "epochs",
        "seed": "seed",
        "device": "device",
        "blocks": "blocks",
        "currency": "currency",
        "rates": "rates",
        "as_of": "as_of",
    },
)
