"""The `surprise` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from streamdbn import limits
from streamdbn.config.forecasts import States, is_linked_sensor
from streamdbn.documents import Document, Name
from streamdbn.errors import ConfigError, shown, suggest
from streamdbn.model import Model, Role
from streamdbn.model.features import centring_readings

Limit = Annotated[float, Field(ge=1e-6, le=1e6)]
Size = Annotated[float, Field(ge=0, le=1e6)]
Reading = Annotated[float, Field(ge=-limits.FEATURE_READING, le=limits.FEATURE_READING)]


def _check_run(stuck: int) -> None:
    if stuck == 1:
        raise ValueError("`stuck: 1` would make every reading a stuck one. Use 2 or more, or 0 for never.")


class SensorNormal(Document):
    """Sizes are in standard deviations of the sensor's prediction."""

    limits: tuple[Limit, Limit, Limit, Limit]  # of its signs: sudden, noisy, shifted and creeping
    bias: Size = 0.0  # by how much machines' mean errors differ
    most_bias: Size = 0.0  # a machine whose own is greater is unusual; 0 for no limit
    spread: Size = 0.0  # by how much the logarithms of their errors' sizes do
    wanders: bool = False  # whether they also differ in how far their errors stray together
    drift: float = Field(0.0, ge=0, le=1)  # the least share of each error that the bias takes up
    fastest_drift: Size = 0.0  # in a slice, while the sensor is raising the alert
    stuck: int = Field(0, ge=0)
    baseline_within: tuple[Reading, Reading] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_run(self.stuck)
        if self.baseline_within and self.baseline_within[0] >= self.baseline_within[1]:
            raise ValueError("`baseline_within` does not rise. Write [lowest, highest].")
        return self


class Normal(Document):
    sensors: dict[Name, SensorNormal] = Field(min_length=1)
    together: tuple[Limit, Limit]  # the limits of the sudden and the noisy sign of all sensors as one
    slow_memory: int = Field(200, ge=0, le=limits.BASELINE)  # of the creeping sign; 0 leaves that out
    by: Name | None = None  # a regime, in each state of which a machine has another normal

    def check(self, model: Model) -> None:
        able = [name for name, variable in model.variables.items() if variable.densities and not variable.static]
        for name, sensor in self.sensors.items():
            if name not in able:
                raise ConfigError(
                    f"surprise.normal.sensors: {shown(name)} is not a continuous sensor. {suggest(name, able)}"
                )
            if sensor.baseline_within and not centring_readings(model.variables[name]):
                raise ConfigError(
                    f"surprise.normal.sensors.{name}: its feature in the model is not a plain `baseline`. Remove "
                    "`baseline_within`."
                )
        if self.by is not None and self.by not in model.regimes:
            remedy = suggest(self.by, model.regimes) if model.regimes else "The model has none, so remove this."
            raise ConfigError(f"surprise.normal.by: {shown(self.by)} is not a regime. {remedy}")


class Surprise(Document):
    memory: int = Field(20, ge=1, le=limits.BASELINE)
    stuck: int = Field(8, ge=0)
    sensors: States | None = None
    normal: Normal | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_run(self.stuck)
        if self.normal and (unused := sorted({"stuck", "sensors"} & self.model_fields_set)):
            raise ValueError(f"with `normal`, `{unused[0]}` is given under `normal.sensors`. Remove it here.")
        return self

    def chosen(self, model: Model) -> tuple[str, ...]:
        """The variables that are scored."""
        if self.normal:
            self.normal.check(model)
            return tuple(self.normal.sensors)
        able = [name for name, v in model.variables.items() if v.role is Role.SENSOR or is_linked_sensor(v)]
        if unknown := [name for name in self.sensors or () if name not in able]:
            raise ConfigError(f"surprise.sensors: {shown(unknown[0])} is not a sensor. {suggest(unknown[0], able)}")
        if not able:
            raise ConfigError("surprise: the model has no sensor, a variable without children. Remove this.")
        return tuple(dict.fromkeys(self.sensors or able))
