#pragma once

#include "video/frame.hpp"
#include "video/frame_source.hpp"

namespace nightjar {

/// Writes Darknet's JSON array of frames. The file is flushed after each frame, so that other programs can tail it.
std::unique_ptr<FrameSink> create_json_sink(const Path& path, std::span<const std::string> class_names);
/// Writes tracks in the MOTChallenge text format. The file is flushed after each frame.
std::unique_ptr<FrameSink> create_mot_sink(const Path& path);

/// Encodes the annotated frames. To preserve the source's timing, a frame is repeated for each dropped frame before it.
std::unique_ptr<FrameSink> create_video_sink(const Path& path, const FrameSource::Info& source_info);
/// Writes each annotated frame as PREFIX_00000001.jpg, numbered by Frame::id.
std::unique_ptr<FrameSink> create_image_sequence_sink(const std::string& prefix);

}  // namespace nightjar
