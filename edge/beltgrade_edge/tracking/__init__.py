"""Following each verdict's piece of belt from the camera to the nozzle."""
