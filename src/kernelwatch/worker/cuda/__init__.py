"""What the timers need from CUDA and NVML."""
