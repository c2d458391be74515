#pragma once

/// Marks a function template that a kernel instantiates with its own types or lambdas. Under nvcc, those are callable
/// only from device code.
#ifdef __CUDACC__
#define NIGHTJAR_KERNEL_INLINE __device__ __forceinline__
#else
#define NIGHTJAR_KERNEL_INLINE inline
#endif
