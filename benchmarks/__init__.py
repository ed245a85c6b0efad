"""The asv suite. Inputs, oracles and tolerances here import nothing from the measured package."""

import sys

import torch

# Liger imports peft if it can, which takes seconds, although it needs it only to patch models.
sys.modules.setdefault("peft", None)
# On a shared CPU, a thread pool's spinning makes some processes fifty times slower than others.
torch.set_num_threads(1)
