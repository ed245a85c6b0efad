"""Workloads on several ranks."""
