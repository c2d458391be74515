#include "setup/run_directory.hpp"

#include <algorithm>
#include <ranges>

#include "base/system.hpp"
#include "base/text.hpp"
#include "data/data_file.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

/// Returns a unique name, from which Darknet can derive that of the label file. It recognizes only some extensions, and
/// only at their first occurrence in a path.
std::string make_image_name(const Path& image_path, Index index) {
  constexpr std::size_t max_stem_bytes = 200;
  std::string stem = image_path.stem().string();
  if (stem.size() > max_stem_bytes) stem = "image";
  std::ranges::replace_if(stem, [](unsigned char byte) { return byte < ' ' || byte == '.' || byte == '\\'; }, '_');
  const std::string extension = to_lower(image_path.extension().string());
  return format_text("{:06}_{}{}", index, stem,
                     extension == ".jfif"  ? ".jpg"
                     : extension == ".tif" ? ".tiff"
                                           : extension);
}

/// The file is in a staging directory, so it needs no temporary file of its own.
void write_label_file(const Path& path, std::span<const GroundTruth> targets) {
  OutputFile file(path, FileWriteMode::streaming);
  for (const auto& [box, class_id] : targets)
    file.write(format_text("{} {} {} {} {}\n", class_id, box.x, box.y, box.w, box.h));
  file.commit();
}

/// Each label file is beside its image, where Darknet reads it, and has a hard link in labels/.
void write_samples(const Path& directory, const RunContents& contents, const ImportOptions& options) {
  const auto& items = contents.dataset.items;
  const Path image_directory = directory / "images";
  const Path label_directory = directory / "labels";
  fs::create_directory(image_directory);
  fs::create_directory(label_directory);
  std::string train_list;
  std::string valid_list;
  for (const auto& [index, item] : std::views::enumerate(items)) {
    throw_if_interrupted();
    options.report_progress(index, std::ssize(items));
    const std::string name = make_image_name(item.image_path, index);
    Path path = image_directory / name;
    std::error_code link_error;
    if (!contents.copy_images) fs::create_symlink(item.image_path, path, link_error);
    if (contents.copy_images || link_error) fs::copy_file(item.image_path, path);
    (item.split == Split::train ? train_list : valid_list) += format_text("images/{}\n", name);
    write_label_file(path.replace_extension(".txt"), item.targets);
    const Path link_path = label_directory / path.filename();
    fs::create_hard_link(path, link_path, link_error);
    if (link_error) write_label_file(link_path, item.targets);
  }
  write_file(directory / "train.txt", train_list);
  write_file(directory / "valid.txt", valid_list);
}

/// Writes the objects that validation ignores, and returns their line of the .data file, or "" if there are none.
std::string write_difficult_list(const Path& directory, std::span<const ImportedDataset::Item> items) {
  const auto has_difficult = [](const auto& item) {
    return item.split == Split::valid && !item.difficult_targets.empty();
  };
  if (std::ranges::none_of(items, has_difficult)) return "";
  fs::create_directory(directory / "difficult");
  std::string list;
  for (const auto& [index, item] : std::views::enumerate(items)) {
    if (item.split != Split::valid) continue;
    const std::string name = "difficult/" + make_image_name(item.image_path, index);
    write_label_file((directory / name).replace_extension(".txt"), item.difficult_targets);
    list += name + "\n";
  }
  write_file(directory / "difficult.txt", list);
  return "difficult = difficult.txt\n";
}

/// Ignores lost+found, so that the root of a new file system counts as empty.
bool is_empty_directory(const Path& path) {
  return fs::is_directory(path) &&
         std::ranges::all_of(fs::directory_iterator(path),
                             [](const fs::directory_entry& entry) { return entry.path().filename() == "lost+found"; });
}

/// Fills `directory`, which is missing or empty, by `write_contents(staging_directory)`, and removes all new files on
/// failure. An existing directory is not replaced, since it may be a mount point or the working directory.
void create_directory_contents(const Path& directory, const std::function<void(const Path&)>& write_contents) {
  const SignalDeferralGuard deferral;
  const bool exists = fs::exists(directory);
  const Path staging_directory =
      format_text("{}.{}.partial", (exists ? directory / "init" : directory).string(), os::get_thread_id());
  std::vector<Path> created_paths{staging_directory};
  try {
    create_writable_directory(staging_directory);
    write_contents(staging_directory);
    if (!exists) return fs::rename(staging_directory, directory);
    for (const Path& entry : std::vector<Path>(fs::directory_iterator(staging_directory), {}))
      fs::rename(entry, created_paths.emplace_back(directory / entry.filename()));
    fs::remove(staging_directory);
  } catch (...) {
    std::error_code ignored;
    for (const Path& path : created_paths) fs::remove_all(path, ignored);
    throw;
  }
}

}  // namespace

void require_new_run_directory(const Path& directory) {
  if (fs::exists(directory) && !is_empty_directory(directory))
    throw Error("{} already exists and was not modified; specify a new directory with -out", directory.string());
}

void write_run_directory(const Path& directory, const RunContents& contents, const ImportOptions& options) {
  std::string names_text;
  for (std::string name : contents.dataset.class_names) {
    std::ranges::replace_if(name, [](char character) { return character == '\n' || character == '\r'; }, ' ');
    names_text += (trim(name).empty() ? "unnamed" : name) + "\n";
  }
  create_directory_contents(resolve_symlinks(directory), [&](const Path& staging_directory) {
    write_samples(staging_directory, contents, options);
    fs::create_directory(staging_directory / "backup");  // Darknet does not create it
    write_file(staging_directory / "obj.names", names_text);
    write_file(staging_directory / contents.cfg_name, contents.cfg_text);
    write_file(
        staging_directory / "obj.data",
        format_text(
            "classes = {}\nnames = obj.names\ntrain = train.txt\nvalid = valid.txt\nbackup = backup\n{}{}",
            contents.dataset.class_names.size(),
            contents.recipe == Recipe::darknet ? "" : format_text("recipe = {}\n", get_recipe_name(contents.recipe)),
            write_difficult_list(staging_directory, contents.dataset.items)));
    write_file(staging_directory / train_command_file_name, contents.train_command + "\n");
  });
}

}  // namespace nightjar
