"""The schedules that a recipe can name."""

from hsiscale.training.polynomial import PolynomialSchedule
from hsiscale.training.schedules import CycleSchedule, PlateauSchedule, Schedule

SCHEDULES: dict[str, type[Schedule]] = {
    "cycles": CycleSchedule,
    "plateau": PlateauSchedule,
    "polynomial": PolynomialSchedule,
}
