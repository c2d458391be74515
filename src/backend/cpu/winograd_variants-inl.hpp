// The 1D transforms of each Winograd variant for 3x3 kernels. They compute output_tile_size outputs from
// input_tile_size inputs, with input_tile_size multiplications. In Lavin and Gray's notation: v = B^T d, u = G g,
// m = u * v, y = A^T m. An index into v, u or m is a position.
//
// A partial tile, at the right or bottom edge of the output, has fewer outputs and does not depend on its last inputs.
// extrapolate_input() sets those so that v is zero wherever is_position_needed() is false. The tile then needs only as
// many multiplications as a smaller variant, with the same transformed filters.

#if defined(NIGHTJAR_CPU_WINOGRAD_VARIANTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_WINOGRAD_VARIANTS_INL
#undef NIGHTJAR_CPU_WINOGRAD_VARIANTS_INL
#else
#define NIGHTJAR_CPU_WINOGRAD_VARIANTS_INL
#endif

#include "backend/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

/// factor * x + y, for a `factor` that is a constant after inlining.
HWY_INLINE Vec add_scaled(double factor, Vec x, Vec y) {
  // A factor and its negative share a register.
  const auto magnitude = static_cast<float>(factor < 0 ? -factor : factor);
  if (magnitude == 1) return factor < 0 ? y - x : y + x;
  return factor < 0 ? hn::NegMulAdd(splat(magnitude), x, y) : hn::MulAdd(splat(magnitude), x, y);
}

HWY_INLINE Vec scale_by(double factor, Vec x) { return splat(static_cast<float>(factor)) * x; }

/// F(OutputTileSize, 3) at stride 1. The interpolation points are 0, then p and -p for each of `points`, then infinity.
template <int OutputTileSize>
struct WinogradStride1 {
  static constexpr int output_tile_size = OutputTileSize, input_tile_size = OutputTileSize + 2, stride = 1;
  static constexpr int filter_tile_size = input_tile_size;

  static HWY_INLINE void transform_input(const Vec (&d)[input_tile_size], Vec (&v)[input_tile_size]) {
    constexpr Polynomial all_roots = make_polynomial(pair_count);
    v[0] = d[0];  // the polynomial is divided by its constant term, so that u[0] is g[0]
    NIGHTJAR_UNROLL for (int i = 1; i <= pair_count; ++i) v[0] =
        add_scaled(all_roots[i] / all_roots[0], d[2 * i], v[0]);
    v[last_position] = apply_monic_polynomial(all_roots, pair_count, &d[1]);
    NIGHTJAR_UNROLL for (int pair = 0; pair < pair_count; ++pair) {
      const Vec even = apply_monic_polynomial(other_roots[pair], pair_count - 1, &d[2]);
      const Vec odd = apply_monic_polynomial(other_roots[pair], pair_count - 1, &d[1]);
      v[2 * pair + 1] = add_scaled(points[pair], odd, even);
      v[2 * pair + 2] = add_scaled(-points[pair], odd, even);
    }
  }

  static HWY_INLINE void transform_filter(const Vec (&g)[3], Vec (&u)[input_tile_size]) {
    u[0] = g[0];
    u[last_position] = g[2];
    NIGHTJAR_UNROLL for (int pair = 0; pair < pair_count; ++pair) {
      const double factor = lagrange_factors[pair];
      const Vec even = add_scaled(powers[pair][2] * factor, g[2], scale_by(factor, g[0]));
      u[2 * pair + 1] = add_scaled(points[pair] * factor, g[1], even);
      u[2 * pair + 2] = add_scaled(-points[pair] * factor, g[1], even);
    }
  }

  static HWY_INLINE void transform_output(const Vec (&m)[input_tile_size], Vec (&y)[output_tile_size]) {
    y[0] = m[0];
    y[output_tile_size - 1] = m[last_position];
    NIGHTJAR_UNROLL for (int pair = 0; pair < pair_count; ++pair) {
      const Vec even = m[2 * pair + 1] + m[2 * pair + 2];
      const Vec odd = m[2 * pair + 1] - m[2 * pair + 2];
      NIGHTJAR_UNROLL for (int i = 0; i < output_tile_size; ++i) {
        const bool is_first_term = pair == 0 && i > 0 && i < output_tile_size - 1;
        const Vec term = i % 2 == 0 ? even : odd;
        y[i] = is_first_term ? scale_by(powers[pair][i], term) : add_scaled(powers[pair][i], term, y[i]);
      }
    }
  }

  /// The transposes of transform_output() and transform_filter(), for wgrad.
  static HWY_INLINE void transform_grad_output(const Vec (&y)[output_tile_size], Vec (&m)[input_tile_size]) {
    m[0] = y[0];
    m[last_position] = y[output_tile_size - 1];
    NIGHTJAR_UNROLL for (int pair = 0; pair < pair_count; ++pair) {
      Vec even = y[0];
      Vec odd = y[1];
      NIGHTJAR_UNROLL for (int i = 2; i < output_tile_size; i += 2) {
        even = add_scaled(powers[pair][i], y[i], even);
        odd = add_scaled(powers[pair][i], y[i + 1], odd);
      }
      m[2 * pair + 1] = add_scaled(points[pair], odd, even);
      m[2 * pair + 2] = add_scaled(-points[pair], odd, even);
    }
  }

  static HWY_INLINE void transform_grad_filter(const Vec (&u)[input_tile_size], Vec (&g)[3]) {
    g[0] = u[0];
    g[1] = zeros();
    g[2] = u[last_position];
    NIGHTJAR_UNROLL for (int pair = 0; pair < pair_count; ++pair) {
      const Vec even = u[2 * pair + 1] + u[2 * pair + 2];
      const Vec odd = u[2 * pair + 1] - u[2 * pair + 2];
      NIGHTJAR_UNROLL for (int i = 0; i < 3; ++i) g[i] =
          add_scaled(powers[pair][i] * lagrange_factors[pair], i == 1 ? odd : even, g[i]);
    }
  }

  /// A partial tile uses output_count + 2 points: the first pairs, and 0 if that number is odd.
  static constexpr bool is_position_needed(int position, int output_count) {
    if (output_count == output_tile_size) return true;
    return position == 0 ? output_count % 2 == 1 : position <= (output_count + 2) / 2 * 2;
  }

  /// Continues `d` with the linear recurrence whose characteristic roots are the needed points.
  static HWY_INLINE void extrapolate_input(Vec (&d)[input_tile_size], int output_count) {
    NIGHTJAR_UNROLL for (int i = 3; i < input_tile_size; ++i) {
      if (i < output_count + 2) continue;
      const int degree = output_count / 2 + 1;
      d[i] = zeros();
      NIGHTJAR_UNROLL for (int lag = 1; lag <= i / 2; ++lag) if (lag <= degree) d[i] =
          add_scaled(-leading_roots[degree - 1][degree - lag], d[i - 2 * lag], d[i]);
    }
  }

 private:
  static constexpr int pair_count = output_tile_size / 2, last_position = input_tile_size - 1;
  /// For F(4, 3), these have less than half the rounding error of the usual points 1 and 2. F(6, 3) is not offered: it
  /// has four times the error, and makes whole networks about 2% faster.
  static constexpr std::array<double, 2> points = pair_count == 1 ? std::array{1., 0.} : std::array{2. / 3, 1.5};
  static_assert(pair_count <= points.size());

  /// The coefficients of 1, x^2, x^4, ...
  using Polynomial = std::array<double, pair_count + 1>;

  /// The product of x^2 - p^2 over the first `count` points, except for the one at `skipped_pair`.
  static constexpr Polynomial make_polynomial(int count, int skipped_pair = -1) {
    Polynomial product{1};
    for (int pair = 0; pair < count; ++pair)
      for (int i = pair_count; i >= 0 && pair != skipped_pair; --i)
        product[i] = (i > 0 ? product[i - 1] : 0) - points[pair] * points[pair] * product[i];
    return product;
  }

  /// Returns the sum of polynomial[i] * d[2 * i].
  static HWY_INLINE Vec apply_monic_polynomial(const Polynomial& polynomial, int degree, const Vec* d) {
    Vec sum = d[2 * degree];
    NIGHTJAR_UNROLL for (int i = 0; i < degree; ++i) sum = add_scaled(polynomial[i], d[2 * i], sum);
    return sum;
  }

  template <class Generator>
  static constexpr auto generate_for_pairs(const Generator& generator) {
    std::array<decltype(generator(0)), pair_count> values{};
    for (int pair = 0; pair < pair_count; ++pair) values[pair] = generator(pair);
    return values;
  }

  static constexpr auto leading_roots = generate_for_pairs([](int pair) { return make_polynomial(pair + 1); });
  static constexpr auto other_roots = generate_for_pairs([](int pair) { return make_polynomial(pair_count, pair); });
  static constexpr auto powers = generate_for_pairs([](int pair) {
    std::array<double, input_tile_size> values{1};
    for (int i = 1; i < input_tile_size; ++i) values[i] = values[i - 1] * points[pair];
    return values;
  });
  static constexpr auto lagrange_factors = generate_for_pairs([](int pair) {
    const auto get_square = [](int index) { return points[index] * points[index]; };
    double product = 2 * get_square(pair);
    for (int other = 0; other < pair_count; ++other)
      product *= other == pair ? 1 : get_square(pair) - get_square(other);
    return 1 / product;
  });
};

/// Polyphase decomposition for stride 2. Kernel elements 0 and 2 apply to the even inputs as F(4, 2), with
/// interpolation points 0, 1, -1, 2 and infinity. Element 1 multiplies the odd inputs without a transform.
struct WinogradStride2 {
  static constexpr int output_tile_size = 4, input_tile_size = 9, stride = 2;
  /// Positions 5 to 8 share the last transformed filter.
  static constexpr int filter_tile_size = 6;

  static HWY_INLINE void transform_input(const Vec (&d)[9], Vec (&v)[9]) {
    v[3] = d[6] - d[2];
    v[0] = hn::MulAdd(splat(2), d[0] - d[4], v[3]);
    v[1] = v[3] - (d[2] + d[4]);
    v[2] = hn::MulAdd(splat(3), d[2] - d[4], v[3]);
    v[4] = hn::NegMulAdd(splat(2), v[3], d[8] - d[4]);
    NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) v[5 + i] = d[2 * i + 1];
  }

  static HWY_INLINE void transform_filter(const Vec (&g)[3], Vec (&u)[6]) {
    u[0] = g[0] * splat(.5F);
    u[1] = (g[0] + g[2]) * splat(-.5F);
    u[2] = (g[2] - g[0]) * splat(1.F / 6);
    u[3] = (g[0] + g[2] + g[2]) * splat(1.F / 6);
    u[4] = g[2];
    u[5] = g[1];
  }

  static HWY_INLINE void transform_output(const Vec (&m)[9], Vec (&y)[4]) {
    const Vec even = m[1] + m[2];
    const Vec odd = m[1] - m[2];
    y[0] = m[0] + even + m[3] + m[5];
    y[1] = hn::MulAdd(splat(2), m[3], odd) + m[6];
    y[2] = hn::MulAdd(splat(4), m[3], even) + m[7];
    y[3] = hn::MulAdd(splat(8), m[3], odd) + m[4] + m[8];
  }

  /// The even inputs of a partial tile use output_count + 1 points: 1 and -1, then 0, then 2.
  static constexpr bool is_position_needed(int position, int output_count) {
    constexpr int min_output_counts[9] = {2, 1, 1, 3, 4, 1, 2, 3, 4};
    return output_count >= min_output_counts[position];
  }

  static HWY_INLINE void extrapolate_input(Vec (&d)[9], int output_count) {
    if (output_count < 2) d[4] = d[0];
    if (output_count < 3) d[6] = d[2];
  }
};

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
