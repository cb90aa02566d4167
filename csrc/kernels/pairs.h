// Products of bfloat16 on AVX512-BF16, which multiplies two neighbours along the depth in each lane of a float.
//
// Such a pair is packed and moved as the float that has its bits, so the panels are those of gemm.h. The instruction
// takes subnormal numbers for zero.
#pragma once

#include "kernels/bfloat16.h"
#include "kernels/gemm.h"

namespace rushlight {

inline constexpr bool kMayHavePairs = kVectorBytes == 64;

// Whether this processor has the instruction, and is of a kind on which it has been measured to pay.
bool has_quick_pairs();

// sum = addend + a b, on one thread. It needs less scratch than float32 copies of 512 columns of a and rows of b.
void multiply_pairs(Matrix<const BFloat16> a, Matrix<const BFloat16> b, Matrix<float> sum, Matrix<const float> addend,
                    float* scratch);

}  // namespace rushlight
