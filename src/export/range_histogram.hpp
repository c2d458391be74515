#pragma once

#include <cstdint>
#include <vector>

#include "ops/quantization.hpp"

namespace nightjar {

/// A histogram of activation values. Its bins are the leading bits of a float, so it needs no range in advance.
class RangeHistogram {
 public:
  void add_values(const FloatTensor& tensor);
  [[nodiscard]] bool has_non_finite_value() const;
  /// The range whose quantization has the lowest weighted mean squared error, from rounding and from clipping.
  [[nodiscard]] ValueRange select_range() const;

 private:
  static constexpr int dropped_bit_count = 18;  // keeps 5 bits of the mantissa

  std::vector<std::int64_t> counts_ = std::vector<std::int64_t>(1 << (32 - dropped_bit_count));
  ValueRange extremes_;
};

}  // namespace nightjar
