"""Histogram descriptors of texture and colour."""

from typing import TypeAlias

from beltgrade.features.descriptors.patterns import Pattern

__all__ = ["DescriptorBlock", "Pattern"]

DescriptorBlock: TypeAlias = Pattern
