// Tests darknet.dll with a non-ASCII image path, and short-lived threads that share one network. Usage: CFG WEIGHTS

#include <darknet.h>

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

int main(int /*argc*/, char** argv) {
  network* net = load_network_custom(argv[1], argv[2], 0, 1);
  const auto count_detections = [&](image input) {
    int count = 0;
    network_predict_image(net, input);
    free_detections(get_network_boxes(net, 1, 1, .25F, 0, nullptr, 1, &count, 0), 0);
    return count;
  };
  const image images[] = {load_image_color("фото é.jpg", 0, 0), make_image(50, 50, 3)};
  const int expected_counts[] = {count_detections(images[0]), count_detections(images[1])};
  std::atomic<bool> all_match = expected_counts[0] > 0 && expected_counts[0] != expected_counts[1];
  for (int repetition = 0; repetition < 20; ++repetition) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 8; ++i)
      threads.emplace_back([&, i] {
        for (int iteration = 0; iteration < 5; ++iteration)
          if (count_detections(images[i % 2]) != expected_counts[i % 2] || load_network("absent.cfg", "", 0))
            all_match = false;
      });
  }
  free_network_ptr(net);
  std::puts(all_match ? "all results match" : nightjar_last_error());
}
