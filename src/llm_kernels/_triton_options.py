"""What every Triton launch passes."""

# Triton 3.10 no longer fuses a product and a sum unless it is asked to.
LAUNCH_OPTIONS = {"enable_fp_fusion": True}
