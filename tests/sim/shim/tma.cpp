// Emulates sm_90's TMA loads in tiled and im2col modes, and the driver functions that encode their descriptors. Only
// FP16 data with 128-byte rows and the 128-byte swizzle is supported.

#include <array>
#include <cstring>
#include <string_view>

#include "ptx_emulation.hpp"

namespace {

using namespace nightjar;

constexpr int row_elements = 64;

/// The simulator's content of a CUtensorMap. Axis 0 is contiguous; `strides` are in bytes, for axes 1 to 4.
struct SimulatedTensorMap {
  const std::byte* data;
  std::array<std::uint64_t, 4> strides;
  std::array<int, 5> sizes, box_sizes;
  std::array<int, 2> lower_corner, upper_corner;
  int traversal_stride;
};
static_assert(sizeof(SimulatedTensorMap) <= sizeof(CUtensorMap));

CUresult encode_tensor_map(CUtensorMap* descriptor, SimulatedTensorMap tensor_map, int rank, const cuuint64_t* sizes,
                           const cuuint64_t* strides) {
  tensor_map.sizes.fill(1);
  std::copy_n(sizes, rank, tensor_map.sizes.begin());
  std::copy_n(strides, rank - 1, tensor_map.strides.begin());
  std::memcpy(descriptor, &tensor_map, sizeof tensor_map);
  const bool is_aligned =
      reinterpret_cast<std::uintptr_t>(tensor_map.data) % 16 == 0 &&
      std::ranges::all_of(tensor_map.strides, [](std::uint64_t stride) { return stride % 16 == 0; });
  return is_aligned && tensor_map.box_sizes[0] == row_elements && std::ranges::min(tensor_map.sizes) > 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

SimulatedTensorMap decode_tensor_map(const CUtensorMap& descriptor) {
  SimulatedTensorMap tensor_map{};
  std::memcpy(&tensor_map, &descriptor, sizeof tensor_map);
  return tensor_map;
}

/// Copies 64 elements along axis 0, starting at `coordinates`, to row `row` of `destination` with the 128-byte swizzle.
/// Out-of-bounds elements are zero.
void copy_row(void* destination, int row, const SimulatedTensorMap& tensor_map, const std::array<int, 5>& coordinates) {
  std::array<std::uint16_t, row_elements> row_values{};
  bool in_bounds = coordinates[0] < tensor_map.sizes[0];
  std::uint64_t byte_offset = std::uint64_t{2} * coordinates[0];
  for (std::size_t axis = 1; axis < coordinates.size(); ++axis) {
    in_bounds = in_bounds && coordinates[axis] >= 0 && coordinates[axis] < tensor_map.sizes[axis];
    byte_offset += coordinates[axis] * tensor_map.strides[axis - 1];
  }
  if (in_bounds)
    std::memcpy(row_values.data(), tensor_map.data + byte_offset,
                std::size_t{2} * std::min(row_elements, tensor_map.sizes[0] - coordinates[0]));
  for (std::ptrdiff_t chunk = 0; chunk < 8; ++chunk)
    std::memcpy(static_cast<std::byte*>(destination) + (std::ptrdiff_t{8} * row + (chunk ^ row % 8)) * 16,
                &row_values[8 * chunk], 16);
}

}  // namespace

namespace nightjar::cuda::ptx {

void tma_load_tile(void* destination, const CUtensorMap& descriptor, std::uint64_t* barrier, int coord0, int coord1,
                   int coord4) {
  const SimulatedTensorMap tensor_map = decode_tensor_map(descriptor);
  const int row_count =
      tensor_map.box_sizes[1] * tensor_map.box_sizes[2] * tensor_map.box_sizes[3] * tensor_map.box_sizes[4];
  sim::issue_tma_copy(barrier, destination, row_count * 2 * row_elements, [=] {
    for (int row = 0; row < row_count; ++row) {
      std::array coordinates{coord0, coord1, 0, 0, coord4};
      for (int axis = 1, remainder = row; axis < 5; remainder /= tensor_map.box_sizes[axis++])
        coordinates[axis] += remainder % tensor_map.box_sizes[axis];
      copy_row(destination, row, tensor_map, coordinates);
    }
  });
}

void tma_load_im2col(void* destination, const CUtensorMap& descriptor, std::uint64_t* barrier, int channel, int x,
                     int y, int image_index, int dx, int dy) {
  const SimulatedTensorMap tensor_map = decode_tensor_map(descriptor);
  sim::issue_tma_copy(barrier, destination, tensor_map.box_sizes[1] * 2 * row_elements, [=] mutable {
    for (int row = 0; row < tensor_map.box_sizes[1]; ++row) {
      copy_row(destination, row, tensor_map,
               {channel, x + static_cast<std::uint16_t>(dx), y + static_cast<std::uint16_t>(dy), image_index, 0});
      x += tensor_map.traversal_stride;
      if (x < tensor_map.sizes[1] + tensor_map.upper_corner[0]) continue;
      x = tensor_map.lower_corner[0];
      y += tensor_map.traversal_stride;
      if (y < tensor_map.sizes[2] + tensor_map.upper_corner[1]) continue;
      y = tensor_map.lower_corner[1];
      ++image_index;
    }
  });
}

}  // namespace nightjar::cuda::ptx

// NOLINTNEXTLINE(readability-identifier-naming): CUDA runtime API names
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  decltype(cuTensorMapEncodeTiled)* encode_tiled = [](auto descriptor, auto, auto rank, auto data, auto sizes,
                                                      auto strides, auto box_sizes, auto, auto, auto, auto, auto) {
    SimulatedTensorMap tensor_map{.data = static_cast<const std::byte*>(data)};
    std::copy_n(box_sizes, rank, tensor_map.box_sizes.begin());
    return encode_tensor_map(descriptor, tensor_map, static_cast<int>(rank), sizes, strides);
  };
  decltype(cuTensorMapEncodeIm2col)* encode_im2col = [](auto descriptor, auto, auto rank, auto data, auto sizes,
                                                        auto strides, auto lower_corner, auto upper_corner,
                                                        auto channels_per_pixel, auto pixels_per_column,
                                                        auto element_strides, auto, auto, auto, auto) {
    return encode_tensor_map(descriptor,
                             {.data = static_cast<const std::byte*>(data),
                              .box_sizes = {static_cast<int>(channels_per_pixel), static_cast<int>(pixels_per_column)},
                              .lower_corner = {lower_corner[0], lower_corner[1]},
                              .upper_corner = {upper_corner[0], upper_corner[1]},
                              .traversal_stride = static_cast<int>(element_strides[1])},
                             static_cast<int>(rank), sizes, strides);
  };
  const std::string_view name = symbol;
  *funcPtr = name.ends_with("Tiled")    ? reinterpret_cast<void*>(encode_tiled)
             : name.ends_with("Im2col") ? reinterpret_cast<void*>(encode_im2col)
                                        : nullptr;
  return cudaSuccess;
}
