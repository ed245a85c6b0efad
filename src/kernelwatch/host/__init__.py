"""Runs tasks in fresh processes: fork servers, workers, ranks and locks."""
