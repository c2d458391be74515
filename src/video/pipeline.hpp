#pragma once

#include "video/bounded_queue.hpp"
#include "video/frame.hpp"
#include "video/frame_processor.hpp"

namespace nightjar {

/// Writes each frame to all of `sinks`, in order.
std::unique_ptr<FrameSink> create_composite_sink(std::vector<std::unique_ptr<FrameSink>> sinks);

/// Runs `sink` on its own thread, behind a queue of `capacity` frames.
std::unique_ptr<FrameSink> create_async_sink(std::unique_ptr<FrameSink> sink, std::size_t capacity,
                                             OverflowPolicy overflow_policy);

struct PipelineStats {
  Index frame_count = 0;
  double seconds = 0;
};

struct DrawOptions {
  bool draw_boxes = true;
  std::vector<std::string> labels;  // indexed by class
  DrawStyle style;
};

/// Passes every frame of `source` through `processor` to `sink`. Calls sink.finish() even after an exception.
PipelineStats run_pipeline(FrameSource& source, const std::string& source_label, FrameProcessor& processor,
                           std::span<const std::string> class_names, const DrawOptions& draw_options, FrameSink& sink);

}  // namespace nightjar
