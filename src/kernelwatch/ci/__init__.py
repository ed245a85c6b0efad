"""What an unattended runner does: catch up, keep results on a branch, and comment."""
