"""One kernel for each primitive, against the array module. They are also the oracle for the tuned kernels."""
