#pragma once

#include "cli/argument_parser.hpp"

namespace nightjar::cli {

/// By shell convention, a process that a signal has stopped exits with this value plus the signal number.
constexpr int signal_exit_base = 128;

// Each command adds its options to `parser`, parses `args` (the arguments after its name) and returns the exit status.

int run_detector_train(ArgumentParser& parser, ArgumentList args);
int run_detector_test(ArgumentParser& parser, ArgumentList args);
int run_detector_demo(ArgumentParser& parser, ArgumentList args);
int run_detector_map(ArgumentParser& parser, ArgumentList args);
int run_detector_valid(ArgumentParser& parser, ArgumentList args);
int run_detector_recall(ArgumentParser& parser, ArgumentList args);
int run_detector_check(ArgumentParser& parser, ArgumentList args);
int run_calc_anchors(ArgumentParser& parser, ArgumentList args);
int run_classifier_train(ArgumentParser& parser, ArgumentList args);
int run_classifier_valid(ArgumentParser& parser, ArgumentList args);
int run_classifier_predict(ArgumentParser& parser, ArgumentList args);
int run_classifier_demo(ArgumentParser& parser, ArgumentList args);
int run_init(ArgumentParser& parser, ArgumentList args);
int run_cfg(ArgumentParser& parser, ArgumentList args);
int run_calibrate(ArgumentParser& parser, ArgumentList args);
int run_download(ArgumentParser& parser, ArgumentList args);
int run_export(ArgumentParser& parser, ArgumentList args);
int run_coco(ArgumentParser& parser, ArgumentList args);
int run_detect(ArgumentParser& parser, ArgumentList args);
int run_partial(ArgumentParser& parser, ArgumentList args);
int run_bench(ArgumentParser& parser, ArgumentList args);
int run_selftest(ArgumentParser& parser, ArgumentList args);
int run_version(ArgumentParser& parser, ArgumentList args);

/// Prints the version, the optional components in this build, and the available devices.
void print_version();

}  // namespace nightjar::cli
