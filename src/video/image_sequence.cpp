#include "video/image_sequence.hpp"

#include <charconv>
#include <map>
#include <ranges>

#include "base/input_registry.hpp"

namespace nightjar {
namespace {

struct SequencePattern {
  std::string prefix, suffix;
  int min_digits = 0;

  [[nodiscard]] std::string format_name(Index number) const {
    return format_text("{}{:0{}}{}", prefix, number, std::max(min_digits, 1), suffix);
  }
};

std::optional<SequencePattern> parse_pattern(const std::string& name) {
  constexpr int max_digits = 18;
  SequencePattern pattern;
  bool has_number = false;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool is_escape = name[i] == '%';
    if (is_escape) ++i;
    if (!is_escape || name[i] == '%') {
      (has_number ? pattern.suffix : pattern.prefix) += name[i];
      continue;
    }
    i = std::from_chars(name.data() + i, name.data() + name.size(), pattern.min_digits).ptr - name.data();
    if (name[i] != 'd' || pattern.min_digits > max_digits || std::exchange(has_number, true)) return std::nullopt;
  }
  return has_number ? std::optional(pattern) : std::nullopt;
}

class ImageSequence final : public video::Reader {
 public:
  ImageSequence(std::vector<Path> paths, LogCallback warn) : paths_(std::move(paths)), warn_(std::move(warn)) {
    for (const Path& path : paths_) register_input(path);
  }

  std::optional<video::TimedFrame> read_frame() override {
    while (next_index_ < paths_.size()) {
      try {
        return video::TimedFrame{.image = read_image(paths_[next_index_++], 3)};
      } catch (const Error& error) {
        warn_(error.what());
        ++unreadable_count_;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] video::StreamInfo get_stream_info() const override {
    return {.frame_count = std::ssize(paths_), .is_frame_count_exact = true};
  }

  void check_complete(const std::string& name, const LogCallback& /*warn*/) const override {
    if (unreadable_count_ > 0)
      throw Error("{}: {} of its {} images could not be read", name, unreadable_count_, paths_.size());
  }

 private:
  std::vector<Path> paths_;
  LogCallback warn_;
  std::size_t next_index_ = 0, unreadable_count_ = 0;
};

}  // namespace

bool is_sequence_pattern(const Path& path) { return parse_pattern(path.filename().string()).has_value(); }

std::vector<Path> list_image_sequence(const Path& pattern_path, const LogCallback& warn) {
  const SequencePattern pattern = parse_pattern(pattern_path.filename().string()).value_or(SequencePattern{});
  std::map<Index, Path> files;
  std::error_code ignored_error;
  for (const auto& entry :
       std::filesystem::directory_iterator(std::filesystem::absolute(pattern_path).parent_path(), ignored_error)) {
    const std::string name = entry.path().filename().string();
    Index number = -1;
    std::from_chars(name.data() + std::min(pattern.prefix.size(), name.size()), name.data() + name.size(), number);
    if (number >= 0 && name == pattern.format_name(number)) files[number] = pattern_path.parent_path() / name;
  }
  if (files.empty())
    throw Error("{}: no file matches this pattern, such as {}", pattern_path.string(), pattern.format_name(1));
  for (const auto [previous, next] : files | std::views::keys | std::views::pairwise)
    if (next > previous + 1) {
      const Index missing_count = files.rbegin()->first - files.begin()->first - (std::ssize(files) - 1);
      warn(format_text("{}: frame {} is missing ({} in total); the other images are processed", pattern_path.string(),
                       previous + 1, missing_count));
      break;
    }
  return {std::from_range, std::views::values(files)};
}

std::unique_ptr<video::Reader> open_image_sequence(std::vector<Path> paths, LogCallback warn) {
  return std::make_unique<ImageSequence>(std::move(paths), std::move(warn));
}

}  // namespace nightjar
