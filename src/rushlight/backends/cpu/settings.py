"""What the program allows the CPU's kernels to do. Plans read this, so whoever changes it must forget the plans."""

winograd = True
