#include "data/import/split.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace nightjar {

SplitName parse_split_name(std::string_view name) {
  std::string text;
  for (const char character : name) {
    if (character >= 'A' && character <= 'Z' && !text.empty() && text.back() >= 'a' && text.back() <= 'z') text += ' ';
    text += character;
  }
  text = to_lower(text);
  SplitName result;
  for (const std::string_view token : split(text, "_-.() 0123456789")) {
    const auto is_one_of = [&](std::initializer_list<std::string_view> words) {
      return std::ranges::contains(words, token);
    };
    if (is_one_of({"train", "training", "trainset", "trainval"})) {
      result.split = Split::train;
    } else if (is_one_of({"val", "valid", "validate", "validation", "valset"})) {
      if (result.split != Split::train) result.split = Split::valid;  // train_val is a training set
    } else if (is_one_of({"test", "testing", "testset"})) {
      result.split = std::max(result.split, Split::test);
    } else if (!is_one_of(
                   {"annotations", "data", "dataset", "image", "images", "img", "imgs", "labels", "obj", "set"})) {
      result.other_tokens += token;
    }
  }
  return result;
}

}  // namespace nightjar
