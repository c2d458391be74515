#include "base/input_registry.hpp"

#include <mutex>
#include <set>

#include "base/error.hpp"
#include "base/system.hpp"

namespace nightjar {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<os::FileIdentity> files;
};

/// Null unless enabled. It is never freed, since a detached thread may read a file while the process exits.
Registry* registry = nullptr;

template <class File, class Operation>
void apply_to_registry(const File& file, const Operation& operation) {
  if (!registry) return;
  const std::optional<os::FileIdentity> identity = os::get_file_identity(file);
  const std::scoped_lock lock(registry->mutex);
  if (identity) operation(registry->files, *identity);
}

constexpr auto insert_file = [](auto& files, const auto& identity) { files.insert(identity); };

}  // namespace

void enable_input_registry() { registry = new Registry; }

void register_input(std::FILE* file) { apply_to_registry(file, insert_file); }
void register_input(const std::filesystem::path& path) { apply_to_registry(path, insert_file); }

void unregister_input(const std::filesystem::path& path) {
  apply_to_registry(path, [](auto& files, const auto& identity) { files.erase(identity); });
}

void require_not_input(const std::filesystem::path& path) {
  apply_to_registry(path, [&](const auto& files, const auto& identity) {
    if (files.contains(identity))
      throw Error("{}: this file is an input of the command and would be overwritten; use a different output path",
                  path.string());
  });
}

}  // namespace nightjar
