"""What a compiled function calls: programs, their executors, and what stands in for kernels."""
