#include <atomic>
#include <numeric>

#include "base/posix/cgroup_limits.hpp"
#include "base/prefetcher.hpp"
#include "base/text.hpp"
#include "base/thread_pool.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Text, ReadsUtf8Utf16AndAllLineEndings) {
  TemporaryDirectory directory;
  for (const std::string_view bytes : {"a\n\n\xc3\xa9\n"sv, "\xef\xbb\xbf a\t\r\n\r\n\xc3\xa9"sv, "a\r\r\xc3\xa9\r"sv,
                                       "\xff\xfe"
                                       "a\0\r\0\n\0\n\0\xe9\0"sv,
                                       "\xfe\xff\0a\0\n\0\n\0\xe9"sv})
    EXPECT_THAT(read_lines(directory.create_file("text", bytes)), ElementsAre("a", "", "\xc3\xa9"));
  EXPECT_THAT(capture_error_message([&] { read_lines(directory.create_file("binary", "a\0b"sv)); }),
              HasSubstr("not a text file"));
  EXPECT_THAT(capture_error_message([&] { read_lines(directory.get_path() / "absent"); }),
              HasSubstr("absent: cannot open"));
}

TEST(Text, ParseNumberRejectsTrailingTextAndNonFiniteValues) {
  EXPECT_EQ(parse_number("+.5e1"), 5);
  for (const char* text : {"", "1x", "nan", "inf", "1e999", "1 "}) EXPECT_FALSE(parse_number(text)) << text;
}

TEST(OutputFile, PreservesTheOldContentUnlessCommitted) {
  TemporaryDirectory directory;
  const Path path = directory.create_file("file", "old");
  OutputFile(path).write("new");
  EXPECT_THAT(read_lines(path), ElementsAre("old"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory.get_path()), {}), 1);
  write_file(path, "new");
  EXPECT_THAT(read_lines(path), ElementsAre("new"));
  EXPECT_THAT(capture_error_message([] { write_file("/dev/full", "x"); }), HasSubstr("No space left"));
}

TEST(CpuQuota, UsesTheMinimumAncestorLimitInCgroupV1AndV2) {
  TemporaryDirectory directory;
  directory.create_file("a/cpu.max", "250000 100000");
  directory.create_file("a/b/cpu.max", "max 100000");
  directory.create_file("cpu,cpuacct/cpu.cfs_quota_us", "50000");
  directory.create_file("cpu,cpuacct/cpu.cfs_period_us", "100000");
  EXPECT_EQ(read_cgroup_cpu_limit(directory.create_file("v2", "0::/a/b\n"), directory.get_path()), 3);
  EXPECT_EQ(read_cgroup_cpu_limit(directory.create_file("v1", "3:memory:/a\n2:cpu,cpuacct:/docker/x\n"),
                                  directory.get_path()),
            1);
  EXPECT_EQ(read_cgroup_cpu_limit(directory.create_file("none", "0::/\n"), directory.get_path()), std::nullopt);
  directory.create_file("a/b/memory.max", "max");
  directory.create_file("a/memory.max", "4096");
  EXPECT_EQ(read_cgroup_memory_limit(directory.get_path() / "v2", directory.get_path()), 4096);
}

TEST(ThreadPool, RunsEachTaskOnceAcrossRepeatedRuns) {
  ThreadPool pool(5);
  std::vector<int> run_counts(40);
  for (int iteration = 0; iteration < 20'000; ++iteration)
    pool.run(iteration % 40 + 1, [&](int task, int /*thread*/) { ++run_counts[task]; });
  for (int task = 0; task < 40; ++task) EXPECT_EQ(run_counts[task], 500 * (40 - task));
}

TEST(ThreadPool, RethrowsTheErrorOfTheLowestTaskIndexAndStaysUsable) {
  ThreadPool pool(3);
  const auto throw_from_task_10 = [](int task, int /*thread*/) {
    if (task >= 10) throw Error("task {}", task);
  };
  EXPECT_EQ(capture_error_message([&] { pool.run(100, throw_from_task_10); }), "task 10");
  EXPECT_EQ(capture_error_message([&] { pool.run(10, throw_from_task_10); }), "no error");
}

TEST(Prefetcher, PreservesOrderPropagatesErrorsAndBoundsItsLookahead) {
  std::atomic<int> produced_count = 0;
  Prefetcher<std::int64_t> prefetcher(/*item_count=*/1000, /*thread_count=*/4, /*prefetch_depth=*/3,
                                      [&](std::int64_t i, int /*thread_index*/) {
                                        ++produced_count;
                                        return i == 2 ? throw Error("item 2") : i;
                                      });
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(capture_error_message([&] { EXPECT_EQ(prefetcher.get_next(), i); }), i == 2 ? "item 2" : "no error");
    EXPECT_LE(produced_count, i + 4);
  }
}

}  // namespace
}  // namespace nightjar::test
