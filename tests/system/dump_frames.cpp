// Writes the frames that the video module decodes from a file to standard output, as PPM images.

#include <cstdio>
#include <string>

#include "media/video_module.hpp"

extern "C" const nightjar::video::Module nightjar_video_module;

int main(int argc, char** argv) {
  using namespace nightjar::video;
  const Module& module = nightjar_video_module;
  void* decoder = argc == 2 ? module.open_decoder(argv[1], Driver::ffmpeg, Liveness::recorded, {}) : nullptr;
  const auto allocate_frame = [](void* context, int w, int h) {
    std::string& ppm = *static_cast<std::string*>(context);
    ppm = "P6\n" + std::to_string(w) + " " + std::to_string(h) + "\n255\n";
    const std::size_t header_size = ppm.size();
    ppm.resize(header_size + std::size_t{3} * w * h);
    return reinterpret_cast<std::uint8_t*>(&ppm[header_size]);
  };
  std::string ppm;
  for (double seconds = 0; decoder && module.read_frame(decoder, allocate_frame, &ppm, &seconds);)
    if (std::fwrite(ppm.data(), 1, ppm.size(), stdout) != ppm.size()) return 1;
  return decoder ? 0 : 1;
}
