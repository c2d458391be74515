#pragma once

// The parts of the kernel table, which make_kernel_checks() combines.

#include "backend/checks/kernel_checks.hpp"

namespace nightjar {

using Checks = std::vector<KernelCheck>;

// conv_checks.cpp
/// Also sets KernelCheck::is_quick.
void add_convolution_checks(Checks& checks);
void add_packed_weight_check(Checks& checks);

// int8_checks.cpp
void add_int8_checks(Checks& checks);

// layer_checks.cpp
void add_elementwise_checks(Checks& checks);
void add_resampling_checks(Checks& checks);
void add_generic_op_checks(Checks& checks);
/// The generic ops that read a seed or labels from device memory.
void add_training_op_checks(Checks& checks);

// input_checks.cpp
void add_resize_checks(Checks& checks);
void add_augmentation_checks(Checks& checks);

// training_checks.cpp
void add_loss_and_optimizer_checks(Checks& checks);
void add_loss_scaling_checks(Checks& checks);

}  // namespace nightjar
