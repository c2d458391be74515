#pragma once

#include <span>
#include <vector>

#include "base/files.hpp"

namespace nightjar::cli {

/// Replaces each directory among `arguments` with the images under it, except for `excluded_file` and the
/// subdirectories that an OutputPathMapper has created. Throws if a directory has no image.
std::vector<Path> list_input_images(std::span<const Path> arguments, const Path& excluded_file);

/// Maps each input image to a file in an output directory, with the same path relative to the deepest directory that
/// contains all inputs.
class OutputPathMapper {
 public:
  /// `inputs` are images and directories. `image_paths` are all of their images, which must be registered as
  /// inputs. Throws if an output would replace an input or another output, and otherwise creates `output_directory`.
  OutputPathMapper(Path output_directory, std::span<const Path> inputs, std::span<const Path> image_paths);

  /// An extension that cannot be written gets ".jpg" appended.
  [[nodiscard]] Path get_output_path(const Path& image_path) const;

 private:
  Path output_directory_, input_root_;
};

}  // namespace nightjar::cli
