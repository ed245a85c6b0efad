"""The asv suite. Inputs, oracles and tolerances here import nothing from the measured package."""
