// Darknet-compatible API: class names.

#include <algorithm>
#include <memory>

#include "api/boundary.hpp"
#include "base/text.hpp"
#include "darknet.h"
#include "data/data_file.hpp"

using namespace nightjar;
using namespace nightjar::api;

namespace {

/// Darknet reads any file as a list of keys, and go-darknet passes its cfg file with a `names` line appended. In a cfg
/// file, this blanks all lines but those of the two keys, so the line numbers of errors stay correct.
std::vector<std::string> read_metadata_lines(const Path& path) {
  std::vector<std::string> lines = read_lines(path);
  if (std::ranges::none_of(lines, [](const std::string& line) { return line.starts_with('['); })) return lines;
  for (std::string& line : lines)
    if (const std::string_view key = trim(std::string_view(line).substr(0, line.find('=')));
        key != "names" && key != "classes")
      line.clear();
  return lines;
}

}  // namespace

metadata get_metadata(const char* data_path) {
  return run_darknet_call([&] {
    require_non_null(data_path, "data_path");
    DataFile data_file(read_metadata_lines(data_path), data_path, log_warning);
    const auto declared_class_count =
        data_file.contains("classes") ? std::optional(data_file.get_entries().get_int("classes", 0, 1)) : std::nullopt;
    const std::vector<std::string> names = read_names_file(data_file.get_names_path(), declared_class_count);
    const int class_count = static_cast<int>(names.size());
    const auto deleter = [&](char** pointers) { free_ptrs(reinterpret_cast<void**>(pointers), class_count); };
    std::unique_ptr<char*[], decltype(deleter)> name_pointers(allocate_for_caller<char*>(class_count), deleter);
    std::ranges::transform(names, name_pointers.get(), copy_string_for_caller);
    return metadata{.classes = class_count, .names = name_pointers.release()};
  });
}

void free_ptrs(void** ptrs, int count) {
  for (int i = 0; ptrs && i < count; ++i) std::free(ptrs[i]);
  std::free(static_cast<void*>(ptrs));
}
