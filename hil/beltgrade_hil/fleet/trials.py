"""The fleet's scenarios, as `beltgrade hil run` lists them."""

from beltgrade_hil.rig.outcome import Trial

TRIALS: list[Trial] = []
