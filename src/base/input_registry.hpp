#pragma once

// Records the input files of the running command by file identity, so that no output overwrites one through any path.
// InputFile registers its file, and OutputFile checks its target. Only the executable enables the registry, never the
// library.

#include <cstdio>
#include <filesystem>

namespace nightjar {

void enable_input_registry();

void register_input(std::FILE* file);
/// For a file that will be read later, or without InputFile. Does nothing if the file does not exist.
void register_input(const std::filesystem::path& path);
/// For an input that the command is expected to overwrite, such as the checkpoint that it resumes from.
void unregister_input(const std::filesystem::path& path);

/// Throws an Error if `path` is a registered input.
void require_not_input(const std::filesystem::path& path);

}  // namespace nightjar
