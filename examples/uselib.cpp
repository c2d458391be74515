// Detects objects in an image, in each image of a .txt list, or, with OpenCV, in a video, where it also tracks them.

#include <fstream>
#include <iostream>
#include <regex>
#include <yolo_v2_class.hpp>

#ifdef WITH_VIDEO
#include <opencv2/videoio.hpp>
#endif

namespace {

using Lines = std::vector<std::string>;

Lines read_lines(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot open");
  const std::regex bom_or_trailing_space("^\xef\xbb\xbf|\\s+$");
  Lines lines;
  for (std::string line; std::getline(file, line);) {
    line = std::regex_replace(line, bom_or_trailing_space, "");
    if (!line.empty()) lines.push_back(line);
  }
  return lines;
}

void print_boxes(const std::string& title, const std::vector<bbox_t>& boxes, const Lines& class_names) {
  std::cout << title << '\n';
  for (const bbox_t& box : boxes) {
    if (box.obj_id < class_names.size()) std::cout << class_names[box.obj_id] << " - ";
    std::cout << "obj_id = " << box.obj_id << ",  x = " << box.x << ", y = " << box.y << ", w = " << box.w
              << ", h = " << box.h << ", prob = " << box.prob;
    if (box.track_id > 0) std::cout << ", track_id = " << box.track_id;
    std::cout << '\n';
  }
}

void detect_in_video([[maybe_unused]] Detector& detector, const std::string& source, [[maybe_unused]] float threshold,
                     [[maybe_unused]] const Lines& class_names) {
#ifdef WITH_VIDEO
  cv::VideoCapture video(source);
  if (!video.isOpened()) throw std::runtime_error(source + ": cannot open as a video");
  cv::Mat frame;
  for (int frame_number = 1; video.read(frame); ++frame_number)
    print_boxes("Frame " + std::to_string(frame_number), detector.tracking_id(detector.detect(frame, threshold)),
                class_names);
#else
  throw std::runtime_error(source + ": video input requires a build with OpenCV");
#endif
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5 && argc != 6) {
    std::cerr << "Usage: uselib NAMES CFG WEIGHTS IMAGE|LIST.txt|VIDEO [THRESHOLD]\n";
    return 2;
  }
  const Lines class_names = read_lines(argv[1]);
  Detector detector(argv[2], argv[3]);
  const std::string source = argv[4];
  const float threshold = argc > 5 ? std::stof(argv[5]) : .2F;
  const auto source_matches = [&](const char* pattern) {
    return std::regex_search(source, std::regex(pattern, std::regex::icase));
  };
  if (source_matches(R"(\.(mp4|avi|mkv|mov|webm|mjpg)$|^\w+://)")) {
    detect_in_video(detector, source, threshold, class_names);
  } else {
    for (const std::string& path : source_matches(R"(\.txt$)") ? read_lines(source) : Lines{source})
      print_boxes(path, detector.detect(path, threshold), class_names);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
