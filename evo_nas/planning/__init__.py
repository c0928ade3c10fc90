"""From a budget, the data and the device to a plan: calibration, sizes and pacing."""
