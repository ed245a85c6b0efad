"""The asv suite. Inputs, oracles and tolerances here import nothing from the measured package."""

import sys

# Liger imports peft if it can, which takes seconds, although it needs it only to patch models.
sys.modules.setdefault("peft", None)
