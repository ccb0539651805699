"""`beltgrade demo`: the whole system on simulated belts."""
