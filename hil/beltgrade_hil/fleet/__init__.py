"""The whole system on one machine: brokers, trainer and boards, for the demo and the scenarios."""
