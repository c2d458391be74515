#include "zoo/download.hpp"

#include <algorithm>
#include <thread>

#include "base/system.hpp"
#include "base/text.hpp"
#include "model/weights.hpp"
#include "zoo/transfer.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

/// The received bytes are not the model's, so the partial file must be deleted.
struct InvalidContent : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The partial file is not a prefix of the server's file.
struct PrefixMismatch : std::exception {};

std::string remove_credentials(std::string url) {
  const std::size_t authority_start = url.contains("://") ? url.find("://") + 3 : 0;
  if (const std::size_t at_sign = url.rfind('@'); at_sign != std::string::npos && at_sign >= authority_start)
    url.erase(authority_start, at_sign + 1 - authority_start);
  return url;
}

class ModelDownload {
 public:
  ModelDownload(const PretrainedModel& model, const DownloadObserver& observer)
      : model_(model),
        observer_(observer),
        url_(model.get_url()),
        path_(model.get_weights_path()),
        partial_path_(Path(path_) += ".download"),
        expected_size_(model.compute_file_size()) {}

  void run() {
    const std::unique_ptr<std::FILE, FileCloser> lock_file(os::open_file(Path(path_) += ".lock", 'a'));
    for (int attempt = 0; lock_file && !os::try_lock_file(lock_file.get()); ++attempt) {
      if (attempt == 0) observer_.log_info(format_text("Waiting for another download of {}", model_.file_name));
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    if (fs::exists(path_)) return;
    observer_.log_info(format_text("Downloading {} ({:.1f} MB) from {}", model_.file_name,
                                   static_cast<double>(expected_size_) / 1e6, remove_credentials(url_)));
    try {
      if (!try_append_missing_bytes()) {
        fs::remove(partial_path_);
        if (!try_append_missing_bytes()) throw InvalidContent("the server rejects the range request");
      }
      validate_partial_file();
    } catch (const InvalidContent& error) {
      fs::remove(partial_path_);
      throw_download_error(error.what());
    }
    fs::rename(partial_path_, path_);
  }

 private:
  [[noreturn]] void throw_download_error(std::string_view cause) const {
    throw Error("cannot download {}: {}. Try again, or save that file as {}", remove_credentials(url_), cause,
                path_.string());
  }

  /// Reads the last bytes of the partial file, which has `size` bytes.
  [[nodiscard]] std::string read_tail(Index size) const {
    constexpr Index max_tail_bytes = 4096;
    std::string tail(std::min(size, max_tail_bytes), '\0');
    const std::unique_ptr<std::FILE, FileCloser> file(os::open_file(partial_path_, 'r'));
    if (!file || !os::seek_file(file.get(), size - std::ssize(tail)) ||
        std::fread(tail.data(), 1, tail.size(), file.get()) != tail.size())
      throw Error("{}: cannot read this file; delete it", partial_path_.string());
    return tail;
  }

  /// Returns false if the partial file cannot be continued. Its tail is requested again and compared, so that the parts
  /// of two different files are never joined.
  bool try_append_missing_bytes() try {
    OutputFile file(partial_path_, FileWriteMode::append);
    auto size = static_cast<Index>(fs::file_size(partial_path_));
    std::string unverified_tail = read_tail(size);
    const auto result = transfer_url(url_, size - std::ssize(unverified_tail), [&](std::string_view bytes) {
      const std::size_t overlap = std::min(bytes.size(), unverified_tail.size());
      if (!unverified_tail.starts_with(bytes.substr(0, overlap))) throw PrefixMismatch();
      unverified_tail.erase(0, overlap);
      bytes.remove_prefix(overlap);
      size += std::ssize(bytes);
      if (size > expected_size_) throw InvalidContent(format_text("it exceeds the expected {} bytes", expected_size_));
      file.write(bytes);
      observer_.on_progress(size, expected_size_);
    });
    file.sync();
    file.commit();
    if (!result && !result.error().is_range_rejected) {
      if (size == 0) fs::remove(partial_path_);
      throw_download_error(result.error().message);
    }
    return result && unverified_tail.empty();
  } catch (const PrefixMismatch&) {
    return false;
  }

  void validate_partial_file() const {
    if (const auto size = static_cast<Index>(fs::file_size(partial_path_)); size != expected_size_)
      throw InvalidContent(format_text("it has {} bytes, but {} are expected", size, expected_size_));
    try {
      read_weights_or_backbone(model_.create_graph(), partial_path_, /*seed=*/0);
    } catch (const Error& error) {
      throw InvalidContent(format_text("it is not a valid weights file ({})", error.what()));
    }
  }

  const PretrainedModel& model_;
  const DownloadObserver& observer_;
  std::string url_;
  Path path_, partial_path_;
  Index expected_size_;
};

}  // namespace

void download_model(const PretrainedModel& model, const DownloadObserver& observer) {
  const Path cfg_path = model.get_cfg_path();
  const std::string cfg_text = model.generate_cfg();
  if (!fs::exists(cfg_path) || !fs::exists(model.get_weights_path())) create_writable_directory(cfg_path.parent_path());
  // An existing cfg is kept, because the user may have edited it.
  if (!fs::exists(cfg_path)) write_file(cfg_path, cfg_text);
  if (!fs::exists(model.get_weights_path())) ModelDownload(model, observer).run();
  if (const auto size = static_cast<Index>(fs::file_size(model.get_weights_path())); size != model.compute_file_size())
    throw Error("{}: has {} bytes, but {} are expected; delete it, so that it is downloaded again",
                model.get_weights_path().string(), size, model.compute_file_size());
}

void require_complete_model(const PretrainedModel& model) {
  if (model.is_backbone())
    throw Error("{0} is only a backbone; train from it with: darknet init DIRECTORY -weights {0}", model.name);
}

}  // namespace nightjar
