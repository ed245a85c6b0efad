"""The types that every other folder shares. They need only the standard library."""
