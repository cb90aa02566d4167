from op_db_notes import Note

NOTES = {
    "cov": Note("The weights' gradient for two observations is zero, up to rounding on both sides.", tolerance=20),
    "logcumsumexp": Note("Beside an element of 10,000, float32 resolves 1e-3 in the exponents.", tolerance=100),
}
