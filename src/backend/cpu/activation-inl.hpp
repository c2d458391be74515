// SIMD versions of ops/activation.hpp. Included once per Highway target, hence the toggling include guard.

#if defined(NIGHTJAR_CPU_ACTIVATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_ACTIVATION_INL
#undef NIGHTJAR_CPU_ACTIVATION_INL
#else
#define NIGHTJAR_CPU_ACTIVATION_INL
#endif

#include "backend/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

/// max(x, x * negative_slope): linear if negative_slope is 1, ReLU if it is 0.
HWY_INLINE Vec leaky_relu(Vec x, Vec negative_slope) { return hn::Max(x * negative_slope, x); }

/// activate() and compute_activation_derivative() for Kind. V is Vec or a VecArray.
template <Activation Kind>
struct VectorActivation {
  template <class V>
  static HWY_INLINE V compute_value(V x) {
    if constexpr (Kind == Activation::linear) return x;
    if constexpr (Kind == Activation::leaky)
      return map_vectors([](Vec v) { return leaky_relu(v, splat(leaky_slope)); }, x);
    if constexpr (Kind == Activation::relu) return map_vectors([](Vec v) { return hn::Max(zeros(), v); }, x);
    if constexpr (Kind == Activation::logistic)
      return map_vectors([](Vec e) { return splat(1) / (splat(1) + e); }, clamped_exp(x, /*sign=*/-1));
    if constexpr (Kind == Activation::swish)
      return map_vectors([](Vec v, Vec e) { return v / (splat(1) + e); }, x, clamped_exp(x, /*sign=*/-1));
    if constexpr (Kind == Activation::mish)
      return map_vectors([](Vec v, Vec e) { return v * compute_mish_gate(e); }, x,
                         clamped_exp(x, /*sign=*/1, mish_linear_threshold));
  }

  static HWY_INLINE Vec compute_derivative(Vec x) {
    const Vec one = splat(1);
    if constexpr (Kind == Activation::linear) return one;
    if constexpr (Kind == Activation::leaky) return hn::IfThenElse(x > zeros(), one, splat(leaky_slope));
    if constexpr (Kind == Activation::relu) return hn::IfThenElseZero(x > zeros(), one);
    if constexpr (Kind == Activation::logistic || Kind == Activation::swish) {
      const Vec gate = VectorActivation<Activation::logistic>::compute_value(x);
      return gate * (Kind == Activation::logistic ? one - gate : hn::MulAdd(x, one - gate, one));
    }
    if constexpr (Kind == Activation::mish) {
      const Vec e = clamped_exp(x, /*sign=*/1, mish_linear_threshold);
      const Vec gate = compute_mish_gate(e);
      return hn::MulAdd(x * hn::NegMulAdd(gate, gate, one), e / (one + e), gate);
    }
  }

 private:
  /// tanh(softplus(x)), given e = exp(x).
  static HWY_INLINE Vec compute_mish_gate(Vec e) {
    const Vec n = e * (e + splat(2));
    return n / (n + splat(2));
  }
};

/// Calls body(VectorActivation<kind>{}), so that the loops in `body` do not branch on `kind`.
template <class Body>
HWY_INLINE void dispatch_activation(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::linear: return body(VectorActivation<Activation::linear>{});
    case Activation::leaky: return body(VectorActivation<Activation::leaky>{});
    case Activation::relu: return body(VectorActivation<Activation::relu>{});
    case Activation::logistic: return body(VectorActivation<Activation::logistic>{});
    case Activation::mish: return body(VectorActivation<Activation::mish>{});
    case Activation::swish: return body(VectorActivation<Activation::swish>{});
  }
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
