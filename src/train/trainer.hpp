#pragma once

#include "distributed/process_group.hpp"
#include "distributed/supervisor_client.hpp"
#include "train/train_observer.hpp"
#include "train/train_options.hpp"

namespace nightjar {

/// An error that is not retryable, because it would recur after a restart.
class FatalTrainingError : public Error {
 public:
  explicit FatalTrainingError(const std::string& message) : Error("{}", message) {}
};

enum class TrainingStatus : std::uint8_t { finished, stopped };

/// Runs one rank of `detector train`. Every error that can be detected in advance is thrown before the first step.
TrainingStatus train(const TrainOptions& options, ProcessGroup& group, SupervisorClient& supervisor,
                     TrainObserver& observer);

}  // namespace nightjar
