#include "data/class_matcher.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/text.hpp"

namespace nightjar {
namespace {

/// An occurrence of a label at bytes [begin, end) of a path.
struct LabelMatch {
  int class_id = 0;
  std::size_t begin = 0, end = 0;
  bool is_parent_name = false;
  std::size_t component_end = 0;
  bool has_exact_case = false;

  [[nodiscard]] auto get_priority() const { return std::tuple(is_parent_name, component_end, has_exact_case); }

  [[nodiscard]] bool is_inside(const LabelMatch& other) const {
    return other.begin <= begin && end <= other.end && end - begin < other.end - other.begin;
  }
};

/// Returns whether `neighbor` continues the word or number that ends in `edge`. Non-ASCII bytes count as letters.
bool continues_token(char edge, char neighbor) {
  const auto is_digit = [](char character) { return character >= '0' && character <= '9'; };
  const auto is_letter = [](char character) {
    return (character >= 'a' && character <= 'z') || static_cast<unsigned char>(character) >= 0x80;
  };
  return is_digit(edge) ? is_letter(neighbor) || is_digit(neighbor) : is_letter(edge) && is_letter(neighbor);
}

/// Returns the position of the last delimited occurrence of `token` from `offset` on, or npos. Both are lowercase.
std::size_t find_last_token(std::string_view text, std::string_view token, std::size_t offset) {
  std::size_t last_position = std::string_view::npos;
  for (std::size_t i = text.find(token, offset); i != std::string_view::npos; i = text.find(token, i + 1))
    if (const std::size_t end = i + token.size(); (i == 0 || !continues_token(token.front(), text[i - 1])) &&
                                                  (end == text.size() || !continues_token(token.back(), text[end])))
      last_position = i;
  return last_position;
}

/// Returns the length of the longest common prefix of the nonempty paths that ends in a separator.
std::size_t get_common_directory_length(std::span<const Path> paths) {
  std::optional<std::string> prefix;
  for (const Path& path : paths) {
    if (path.empty()) continue;
    const std::string text = path.generic_string();
    if (!prefix) prefix = text;
    prefix->erase(std::ranges::mismatch(*prefix, text).in1, prefix->end());
  }
  return prefix && prefix->contains('/') ? prefix->rfind('/') + 1 : 0;
}

}  // namespace

ClassMatcher::ClassMatcher(std::vector<std::string> labels, std::span<const Path> image_paths)
    : labels_(std::move(labels)),
      lowercase_labels_(std::from_range, labels_ | std::views::transform(to_lower)),
      search_offset_(get_common_directory_length(image_paths)) {
  if (std::ranges::none_of(image_paths, [&](const Path& path) { return infer_class(path).has_value(); }))
    search_offset_ = 0;
}

std::expected<int, ValidationIssue> ClassMatcher::infer_class(const Path& image_path) const {
  const std::string path = image_path.generic_string();
  const std::string lowercase_path = to_lower(path);
  const std::string parent_name = to_lower(image_path.parent_path().filename().string());
  std::vector<LabelMatch> matches;
  for (int i = 0; i < std::ssize(labels_); ++i) {
    const std::string& label = lowercase_labels_[i];
    if (label.empty()) continue;
    const bool is_parent_name = label == parent_name;
    const std::size_t begin =
        is_parent_name ? lowercase_path.rfind(label + '/') : find_last_token(lowercase_path, label, search_offset_);
    if (begin == std::string::npos) continue;
    matches.push_back({.class_id = i,
                       .begin = begin,
                       .end = begin + label.size(),
                       .is_parent_name = is_parent_name,
                       .component_end = path.find('/', begin + label.size() - 1),
                       .has_exact_case = path.compare(begin, label.size(), labels_[i]) == 0});
  }
  const auto is_outermost = [&](const LabelMatch& match) {
    return std::ranges::none_of(matches, [&](const LabelMatch& other) { return match.is_inside(other); });
  };
  std::vector candidates(std::from_range, matches | std::views::filter(is_outermost));
  std::ranges::stable_sort(candidates, std::ranges::greater{}, &LabelMatch::get_priority);

  const auto make_issue = [&](const std::string& message) {
    return std::unexpected(
        ValidationIssue{.kind = ValidationIssue::Kind::no_unique_class, .message = path + ": " + message});
  };
  if (candidates.empty())
    return make_issue("no label occurs in this path; put the image in a directory named after its class");
  const std::string& best_label = labels_[candidates[0].class_id];
  for (const LabelMatch& other : candidates)
    if (other.get_priority() == candidates[0].get_priority() && labels_[other.class_id] != best_label)
      return make_issue(format_text("both '{}' and '{}' occur in this path; rename the file or the labels", best_label,
                                    labels_[other.class_id]));
  return candidates[0].class_id;
}

}  // namespace nightjar
