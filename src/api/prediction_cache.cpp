#include "api/prediction_cache.hpp"

#include <atomic>
#include <map>
#include <mutex>

#include "api/boundary.hpp"

namespace nightjar::api {
namespace {

/// Maps (cache, thread ID) to a prediction. It is global because either the network or the thread may end first.
class PredictionRegistry {
 public:
  using Key = std::pair<const PredictionCache*, unsigned>;

  /// The instance is never destroyed, because the caller's threads and destructors may outlive static destruction.
  static PredictionRegistry& get_instance() {
    static PredictionRegistry& registry = *new PredictionRegistry;
    return registry;
  }

  std::shared_ptr<Prediction> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = entries_.find(key);
    return entry == entries_.end() ? nullptr : entry->second;
  }

  std::shared_ptr<Prediction> insert(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return entries_.emplace(key, std::make_shared<Prediction>()).first->second;
  }

  template <class Predicate>
  void erase_if(const Predicate& should_erase) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const auto& entry) { return should_erase(entry.first); });
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Prediction>> entries_;
};

/// Returns a unique ID of the calling thread. OS thread IDs are unsuitable: they are reused, and change after fork().
unsigned get_unique_thread_id() {
  static std::atomic<unsigned> last_thread_id = 0;
  thread_local const unsigned thread_id = ++last_thread_id;
  return thread_id;
}

/// Erases a thread's predictions from the registry when the thread exits.
struct ThreadExitHook {
  unsigned thread_id = get_unique_thread_id();

  ~ThreadExitHook() {
    run_guarded([&] {
      PredictionRegistry::get_instance().erase_if(
          [&](const PredictionRegistry::Key& key) { return key.second == thread_id; });
    });
  }
};

}  // namespace

PredictionCache::~PredictionCache() {
  if (latest_prediction_)
    PredictionRegistry::get_instance().erase_if([&](const PredictionRegistry::Key& key) { return key.first == this; });
}

float* PredictionCache::record_prediction(Network& network,
                                          const std::function<void(std::vector<float>& output)>& predict) {
  thread_local const ThreadExitHook exit_hook;
  std::shared_ptr<Prediction> thread_prediction =
      PredictionRegistry::get_instance().find({this, get_unique_thread_id()});
  if (thread_prediction) thread_prediction->is_complete = false;
  // Save the previous prediction's candidates before they are overwritten. use_count() is 1 if its thread has exited.
  if (latest_prediction_ && latest_prediction_->is_complete && latest_prediction_.use_count() > 1)
    latest_prediction_->head_candidates.assign_range(network.find_candidates(0, keep_all_threshold));
  latest_prediction_ =
      thread_prediction ? thread_prediction : PredictionRegistry::get_instance().insert({this, get_unique_thread_id()});
  predict(latest_prediction_->output);
  latest_prediction_->is_complete = true;
  return latest_prediction_->output.data();
}

HeadOutputs PredictionCache::get_head_candidates(Network& network, float threshold) const {
  const std::shared_ptr<Prediction> thread_prediction =
      PredictionRegistry::get_instance().find({this, get_unique_thread_id()});
  const Prediction* prediction = thread_prediction ? thread_prediction.get() : latest_prediction_.get();
  if (!prediction) throw Error("no boxes are available before the first prediction");
  if (!prediction->is_complete) throw Error("no boxes are available, because the last prediction failed");
  return prediction == latest_prediction_.get() ? network.find_candidates(0, threshold) : prediction->head_candidates;
}

}  // namespace nightjar::api
