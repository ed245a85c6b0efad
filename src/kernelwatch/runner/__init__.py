"""The one loop of rounds, which every command that measures uses, and its stopping rules."""
