"""Many short runs of random faults, from the camera to the lot report, on a simulated clock."""
