"""Workloads that span ranks: distributed inference and tensor-parallel training.

They run on torch.distributed's default process group, which the caller sets up.
"""
