"""Takes luck out of autotuning.

Candidates often lie within a tuner's noise, so two tunings of one kernel choose differently. Here a
kernel is tuned once on a machine, with care, and every later process is given that choice.
"""
