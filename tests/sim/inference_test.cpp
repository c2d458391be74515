#include "backend/cuda/cuda_backend.hpp"
#include "scoring_fixture.hpp"
#include "simulator.hpp"

namespace nightjar::test {
namespace {

class BatchedInference : public testing::Test {
 protected:
  BatchedInference() { sim::configure({}); }

  static std::unique_ptr<Backend> create_gpu_backend(DataType dtype) {
    return cuda::make_backend({.device = cuda::select_device(0), .dtype = dtype});
  }

  /// Returns the first output of a linear network for each gray level, in order.
  static std::vector<float> classify_gray_levels(Network& network, const std::vector<float>& gray_levels) {
    const auto load_image = [&](Index image_index, int /*channel_count*/) {
      return MaybeOwnedImage{.borrowed_view = ImageView::from_chw(&gray_levels[image_index], 1, 1, 1)};
    };
    std::vector<float> outputs;
    classify_images(network, {.image_count = std::ssize(gray_levels), .load_image = load_image},
                    [&](const ClassificationResult& result) { outputs.push_back(result.prediction[0]); });
    return outputs;
  }

  /// The first layer multiplies by 1024, so it overflows FP16 for an input above 64. The second divides again.
  Network create_scaling_network() {
    return {
        parse_inline_cfg("[net] width=1 height=1 channels=1 [conv] activation=linear [conv] activation=linear [cost]"),
        std::vector<float>{0, 1024, 0, 1.F / 1024}, create_gpu_backend(DataType::f16), /*batch_size=*/2,
        [this](std::string_view /*message*/) { ++warning_count_; }};
  }

  ScoringFixture fixture_{/*image_count=*/13};
  int warning_count_ = 0;
};

TEST_F(BatchedInference, GivesTheMapOfBatchSizeOne) {
  EXPECT_NEAR(fixture_.compute_map(create_gpu_backend(DataType::f32), 4), fixture_.compute_map(make_cpu_backend(1), 1),
              1e-6);
  const double expected_map = fixture_.compute_map(create_gpu_backend(DataType::f16), 1);
  for (const int batch_size : {4, 8})
    EXPECT_NEAR(fixture_.compute_map(create_gpu_backend(DataType::f16), batch_size), expected_map, 1e-6);
}

TEST_F(BatchedInference, EachBatchSynchronizesOnceAndTransfersOnlyItsImages) {
  for (const DataType dtype : {DataType::f32, DataType::f16}) {
    Network network(fixture_.graph, fixture_.parameters, create_gpu_backend(dtype), /*batch_size=*/4);
    const double first_map = fixture_.compute_map(network);  // autotunes and allocates
    const sim::DeviceUsage before = sim::get_usage(0);
    EXPECT_EQ(fixture_.compute_map(network), first_map);
    const sim::DeviceUsage after = sim::get_usage(0);
    EXPECT_EQ(after.synchronization_count - before.synchronization_count, 4);
    EXPECT_EQ(after.graph_launch_count - before.graph_launch_count, 4);
    EXPECT_EQ(after.transfer_count - before.transfer_count, 13);
    EXPECT_EQ(after.device_to_host_bytes, before.device_to_host_bytes);  // candidates are written to pinned memory
    EXPECT_EQ(after.allocation_count, before.allocation_count);
  }
}

TEST_F(BatchedInference, StartsTheNextBatchBeforeItDeliversAResult) {
  Network network(fixture_.graph, fixture_.parameters, create_gpu_backend(DataType::f32), /*batch_size=*/4);
  const std::int64_t initial_count = sim::get_usage(0).transfer_count;
  std::vector<std::int64_t> uploaded_counts;
  detect_images(network, fixture_.make_source(), {}, [&](const DetectionResult& result) {
    if (result.image_index % 4 == 0) uploaded_counts.push_back(sim::get_usage(0).transfer_count - initial_count);
  });
  EXPECT_THAT(uploaded_counts, testing::ElementsAre(8, 12, 13, 13));
}

TEST_F(BatchedInference, RepeatsAnOverflowingBatchWithItsOwnImages) {
  Network network = create_scaling_network();
  const std::vector<float> gray_levels{1, 2, 3, 100, 5, 6, 7};
  EXPECT_EQ(classify_gray_levels(network, gray_levels), gray_levels);
  EXPECT_EQ(warning_count_, 1);
}

TEST_F(BatchedInference, AnInterruptedPassDoesNotAffectTheNextOne) {
  Network network = create_scaling_network();
  network.set_input(std::vector<float>{100, 100});
  network.start_forward(2);
  EXPECT_THAT(classify_gray_levels(network, {3}), testing::ElementsAre(3));
  EXPECT_EQ(warning_count_, 0);
}

TEST_F(BatchedInference, DoesNotOverlapAnUploadThatWouldOverwriteTheOutput) {
  Network network(parse_inline_cfg("[net] width=1 height=1 channels=1 [cost]"), std::span<const float>(),
                  create_gpu_backend(DataType::f32));
  EXPECT_THAT(classify_gray_levels(network, {1, 2, 3}), testing::ElementsAre(1, 2, 3));
}

TEST_F(BatchedInference, ReloadingParametersKeepsTheMemoryUse) {
  Network network(fixture_.graph, make_random_parameters(fixture_.graph, 2), create_gpu_backend(DataType::f32), 4);
  const double expected_map = fixture_.compute_map(make_cpu_backend(1), 1);
  for (int pass = 0; pass < 2; ++pass) EXPECT_NE(fixture_.compute_map(network), expected_map);  // captures the graphs
  const std::size_t allocated_bytes = sim::get_usage(0).allocated_bytes;
  network.load_parameters(fixture_.parameters);
  EXPECT_NEAR(fixture_.compute_map(network), expected_map, 1e-6);
  EXPECT_EQ(sim::get_usage(0).allocated_bytes, allocated_bytes);
}

TEST_F(BatchedInference, DefaultBatchSizeFollowsTheAvailableMemory) {
  const auto backend = create_gpu_backend(DataType::f16);
  const std::size_t bytes_for_8 = 3 * Network::estimate_memory_bytes(fixture_.graph, *backend, 8);
  const auto select_size = [&](std::size_t bytes) {
    return Network::select_batch_size(fixture_.graph, *backend, bytes);
  };
  EXPECT_THAT(
      (std::array{select_size(0), select_size(bytes_for_8 - 1), select_size(bytes_for_8), select_size(1 << 30)}),
      testing::ElementsAre(1, 4, 8, 32));
}

}  // namespace
}  // namespace nightjar::test
