"""The CPU back end: NumPy holds the arrays, and the C++ library fills them."""
