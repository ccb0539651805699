"""Weibull statistics of steered Gaussian derivative responses."""

from beltgrade.features.weibull.directional import DirectionalWeibull
from beltgrade.features.weibull.pooled import Weibull
from beltgrade.features.weibull.templates import TEMPLATES, Template

__all__ = ["TEMPLATES", "DirectionalWeibull", "Template", "Weibull"]
