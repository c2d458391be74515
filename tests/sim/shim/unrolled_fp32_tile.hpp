#pragma once

// Included ahead of conv_fp32.cu, so that GCC unrolls the loops of Fp32Tile, which makes it several times faster under
// the sanitizers. Unrolling the loops of the other kernel code costs more compile time than it saves in run time.

#include "backend/cuda/kernels/channel_vector.cuh"

#pragma push_macro("NIGHTJAR_UNROLL")
#undef NIGHTJAR_UNROLL
#define NIGHTJAR_UNROLL _Pragma("GCC unroll 8")
#include "backend/cuda/kernels/fp32_tile.cuh"
#pragma pop_macro("NIGHTJAR_UNROLL")
