// The only file that uses Gloo.

#include <gloo/allgather.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <utility>

#include "distributed/connections.hpp"
#include "distributed/network_interface.hpp"

namespace nightjar {
namespace {

class HttpStore final : public gloo::rendezvous::Store {
 public:
  HttpStore(RendezvousEndpoint endpoint, std::chrono::seconds timeout)
      : endpoint_(std::move(endpoint)), timeout_(timeout) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    set_rendezvous_value(endpoint_, key, {data.begin(), data.end()}, timeout_);
  }

  std::vector<char> get(const std::string& key) override {
    return {std::from_range, get_rendezvous_value(endpoint_, key, timeout_)};
  }

  using gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  RendezvousEndpoint endpoint_;
  std::chrono::seconds timeout_;
};

float add_elements(float a, float b) { return a + b; }
BFloat16 add_elements(BFloat16 a, BFloat16 b) { return BFloat16::from_float(a.to_float() + b.to_float()); }

/// Makes `options` sum `element_count` elements of type T in place.
template <class T>
void set_sum_operands(gloo::AllreduceOptions& options, void* values, std::size_t element_count) {
  options.setOutput(static_cast<T*>(values), element_count);
  options.setReduceFunction([](void* output, const void* a, const void* b, std::size_t length) {
    for (std::size_t i = 0; i < length; ++i)
      static_cast<T*>(output)[i] = add_elements(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  });
}

class GlooTransport final : public HostTransport {
 public:
  explicit GlooTransport(const ProcessGroupOptions& group_options)
      : context_(std::make_shared<gloo::rendezvous::Context>(group_options.rank, group_options.world_size)),
        timeout_(group_options.timeout) {
    gloo::transport::tcp::attr tcp_attributes;
    tcp_attributes.hostname = get_interface_address(group_options.interface_name);
    tcp_attributes.ai_family = AF_INET;
    context_->setTimeout(timeout_);
    translate_io_errors([&] {
      HttpStore store(group_options.rendezvous, timeout_);
      auto device = gloo::transport::tcp::CreateDevice(tcp_attributes);
      context_->connectFullMesh(store, device);
    });
  }

  std::vector<std::string> all_gather(std::string_view local_value) override {
    // Pad with one byte, since Gloo rejects empty buffers.
    std::string padded = std::string(local_value) + '.';
    std::size_t size = padded.size();
    std::vector<std::size_t> sizes(context_->size);
    std::string concatenated;
    translate_io_errors([&] {
      gloo::AllgatherOptions size_options(context_);
      size_options.setInput(&size, 1);
      size_options.setOutput(sizes.data(), sizes.size());
      gloo::allgather(size_options);
      concatenated.resize(std::ranges::fold_left(sizes, std::size_t{0}, std::plus{}));
      gloo::AllgathervOptions payload_options(context_);
      payload_options.setInput(padded.data(), size);
      payload_options.setOutput(concatenated.data(), sizes);
      gloo::allgatherv(payload_options);
    });
    std::vector<std::string> messages;
    messages.reserve(sizes.size());
    for (std::size_t offset = 0; const std::size_t message_size : sizes)
      messages.push_back(concatenated.substr(std::exchange(offset, offset + message_size), message_size - 1));
    return messages;
  }

  void broadcast(std::span<std::byte> bytes, int root_rank) override {
    translate_io_errors([&] {
      gloo::BroadcastOptions options(context_);
      options.setOutput(bytes.data(), bytes.size());
      options.setRoot(root_rank);
      gloo::broadcast(options);
    });
  }

  // The ring algorithm reduces each element once and then distributes it, so all ranks get bitwise identical results.
  void all_reduce(TransferArray values, std::size_t element_count) override {
    translate_io_errors([&] {
      gloo::AllreduceOptions options(context_);
      options.setAlgorithm(gloo::AllreduceOptions::Algorithm::RING);
      if (values.is_float) {
        set_sum_operands<float>(options, values.data, element_count);
      } else {
        set_sum_operands<BFloat16>(options, values.data, element_count);
      }
      gloo::allreduce(options);
    });
  }

 private:
  /// Converts Gloo's I/O errors to PeerLost. Gloo throws the same type for a timeout and a closed connection, so the
  /// elapsed time distinguishes them.
  void translate_io_errors(const std::function<void()>& operation) const {
    const auto start_time = std::chrono::steady_clock::now();
    try {
      operation();
    } catch (const gloo::IoException&) {
      if (std::chrono::steady_clock::now() - start_time < timeout_ * .9)
        throw PeerLost(/*timed_out=*/false, "the connection to another worker was closed");
      throw PeerLost(/*timed_out=*/true, format_text("another worker did not respond within {}", timeout_));
    }
  }

  std::shared_ptr<gloo::rendezvous::Context> context_;
  std::chrono::seconds timeout_;
};

}  // namespace

bool has_gloo() { return true; }

std::unique_ptr<HostTransport> connect_workers(const ProcessGroupOptions& group_options) {
  return std::make_unique<GlooTransport>(group_options);
}

}  // namespace nightjar
