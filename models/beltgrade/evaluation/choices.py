"""From the lists that a user types to the trials that they mean."""

from beltgrade.errors import BeltgradeError
from beltgrade.evaluation.methods import LEARNERS
from beltgrade.evaluation.protocol import COSC, LABELS_ONLY, Trial, cross
from beltgrade.evaluation.splits import TEST_SHARE
from beltgrade.evaluation.textures import TEXTURES
from beltgrade.features.presets import PRESETS
from beltgrade.features.weibull import TEMPLATES

_PERCENTS = (10, 20, 40, 60)
_MAX_PERCENT = round(100 * (1 - TEST_SHARE))
_FEATURE_CHOICES = (
    f"{', '.join(PRESETS)}; T1 to T6, alone or as T1+T5; "
    f"{', '.join(TEXTURES)}, alone or as glcm+glrm"
)


def parse_trials(
    features: str, learners: str, label_rates: str, pool_sizes: str
) -> tuple[Trial, ...]:
    learner_names = _items(learners.lower()) or [COSC, LABELS_ONLY]
    for name in learner_names:
        if name not in LEARNERS:
            raise BeltgradeError(f"there is no learner {name!r}; choose from {', '.join(LEARNERS)}")
    percents = _numbers("--label-rates", label_rates.replace("%", ""), _MAX_PERCENT)
    return cross(
        [feature_name(text) for text in _items(features) or ["bulk"]],
        learner_names,
        [percent / 100 for percent in percents or _PERCENTS],
        _numbers("--pool-sizes", pool_sizes, 100_000) or [None],
    )


def feature_name(text: str) -> str:
    """The one spelling of what a user typed."""
    parts = {part.strip().lower() for part in text.split("+")}
    if parts == {"t1-t6"}:
        return "+".join(TEMPLATES)
    for family in (TEMPLATES, TEXTURES, *([name] for name in PRESETS)):
        members = [name for name in family if name.lower() in parts]
        if len(members) == len(parts):
            return "+".join(members)
    raise BeltgradeError(f"there are no features {text!r}; choose from {_FEATURE_CHOICES}")


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _numbers(option: str, text: str, largest: int) -> list[int]:
    for item in _items(text):
        if not (item.isdecimal() and 1 <= float(item) <= largest):
            raise BeltgradeError(f"{option} takes whole numbers from 1 to {largest}, not {item!r}")
    return sorted(map(int, _items(text)))
