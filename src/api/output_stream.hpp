#pragma once

// The stream for the optional output of Darknet's API: stdout, or the file of darknet_set_output_stream().

namespace nightjar::api {

/// A null or empty `path` selects stdout.
void set_output_stream(const char* path);
void set_verbose(bool enabled);

void print_line(const char* text) noexcept;
void print_if_verbose(const char* text) noexcept;

}  // namespace nightjar::api
