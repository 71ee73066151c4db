"""The record of how a model's input is made."""

from pydantic import BaseModel, ConfigDict, Field

from pointsmith.data.fields import FileFeatures


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    grid_size: float = Field(gt=0)
    """In metres."""
    features: tuple[str, ...] = ()
    """What the network gets besides the height features: `data.fields.STANDARD` names, or other fields."""
    optional: tuple[str, ...] = ()
    """Features that the model was also trained without. They are zeros for a file in which they do not vary."""
    scales: dict[str, tuple[float, float]] = {}
    """The mean and spread of each feature that is not a standard one."""
    point_budget: int = Field(default=500_000, ge=100)
    """The most points that the network sees at once."""

    def file_features(self) -> FileFeatures:
        return FileFeatures(self.features, self.optional, self.scales)
