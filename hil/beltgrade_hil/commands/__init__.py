"""The subcommands of the simulator and the rig."""
