// Darknet-compatible API: the version, console output and time, and the functions that have nothing to do here.

#include <chrono>

#include "api/boundary.hpp"
#include "api/output_stream.hpp"
#include "darknet.h"

using namespace nightjar;
using namespace nightjar::api;

const char* darknet_version_string() { return DARKNET_VERSION_STRING; }
const char* darknet_version_short() { return DARKNET_VERSION_SHORT; }

void darknet_show_version_info() {
  run_darknet_call([] { print_line(format_text("Nightjar {}", nightjar_version()).c_str()); });
}

void darknet_set_output_stream(const char* filename) {
  run_darknet_call([&] { set_output_stream(filename); });
}

void darknet_set_verbose(bool enabled) { set_verbose(enabled); }

void darknet_set_trace(bool enabled) {
  if (enabled) set_verbose(true);
}

double get_time_point() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void init_cpu() {}
void fuse_conv_batchnorm(network /*net*/) {}
// It never reads its argument, so it also serves callers that pass a pointer.
void calculate_binary_weights(network /*net*/) {}
void reset_rnn(network* /*net*/) {}
void delete_json_sender() {}
void darknet_set_detection_threshold(network* /*net*/, float /*threshold*/) {}
void darknet_set_non_maximal_suppression_threshold(network* /*net*/, float /*threshold*/) {}
void darknet_fix_out_of_bound_values(network* /*net*/, bool /*enabled*/) {}
