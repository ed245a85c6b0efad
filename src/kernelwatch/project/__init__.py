"""From a commit to a build: an asv project with its environments, configurations and suites."""
