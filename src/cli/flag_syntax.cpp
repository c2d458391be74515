#include "cli/flag_syntax.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace nightjar::cli {
namespace {

// All of these are keys, as get_flag_key() returns them.
constexpr auto darknet_switches = std::to_array<std::string_view>(
    {"benchmark",     "benchmarklayers", "boxes",  "clear",      "color", "debugsync", "dontdrawbbox", "dontfuse",
     "dontuseopencv", "extoutput",       "fp16",   "fp32",       "fuse",  "heatmaps",  "letterbox",    "map",
     "noboxes",       "nogpu",           "random", "savelabels", "show",  "showimgs",  "topk",         "trace",
     "verbose"});
constexpr auto darknet_value_flags = std::to_array<std::string_view>({"avgframes",
                                                                      "c",
                                                                      "chart",
                                                                      "gpus",
                                                                      "height",
                                                                      "hier",
                                                                      "httpposthost",
                                                                      "i",
                                                                      "iouthresh",
                                                                      "jsonfileoutput",
                                                                      "jsonport",
                                                                      "log",
                                                                      "mapepochs",
                                                                      "mjpegport",
                                                                      "nms",
                                                                      "numofclusters",
                                                                      "out",
                                                                      "outfilename",
                                                                      "points",
                                                                      "prefix",
                                                                      "s",
                                                                      "saveweights",
                                                                      "skipclasses",
                                                                      "t",
                                                                      "thresh",
                                                                      "timelimitsec",
                                                                      "width"});
constexpr auto implied_switches = std::to_array<std::string_view>({"dontshow", "nocolor"});

struct FlagAlias {
  std::string_view alias, key;
};

constexpr auto flag_aliases = std::to_array<FlagAlias>({{.alias = "camera", .key = "c"},
                                                        {.alias = "colour", .key = "color"},
                                                        {.alias = "cudadebugsync", .key = "debugsync"},
                                                        {.alias = "h", .key = "help"},
                                                        {.alias = "heatmap", .key = "heatmaps"},
                                                        {.alias = "nmsthresh", .key = "nms"},
                                                        {.alias = "nocolour", .key = "nocolor"},
                                                        {.alias = "nofuse", .key = "dontfuse"},
                                                        {.alias = "noshow", .key = "dontshow"},
                                                        {.alias = "showdetails", .key = "verbose"},
                                                        {.alias = "threshold", .key = "thresh"}});

}  // namespace

bool is_flag(std::string_view arg) { return arg.size() > 1 && arg[0] == '-' && !parse_number(arg); }

std::string get_flag_key(std::string_view flag) {
  std::string key = to_lower(flag.substr(0, flag.find('=')));
  std::erase_if(key, [](char c) { return c == '-' || c == '_'; });
  const auto alias = std::ranges::find(flag_aliases, key, &FlagAlias::alias);
  return alias == flag_aliases.end() ? key : std::string(alias->key);
}

DarknetFlagKind classify_darknet_flag(std::string_view flag) {
  const std::string key = get_flag_key(flag);
  if (std::ranges::contains(darknet_switches, key)) return DarknetFlagKind::switch_flag;
  if (std::ranges::contains(implied_switches, key)) return DarknetFlagKind::implied_switch;
  return std::ranges::contains(darknet_value_flags, key) ? DarknetFlagKind::value_flag : DarknetFlagKind::unknown;
}

}  // namespace nightjar::cli
