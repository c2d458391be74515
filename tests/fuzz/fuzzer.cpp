// libFuzzer target for the parser named by the environment variable PARSER. It writes input files to ./files, and seed
// inputs to ./corpus.

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "parsers.hpp"

namespace {

const nightjar::test::Parser* selected_parser = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer entry points
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* parser_name = std::getenv("PARSER");
  for (const char* directory : {"files", "corpus"}) nightjar::create_writable_directory(directory);
  for (const nightjar::test::Parser& parser : nightjar::test::get_parsers()) {
    if (!parser_name || parser.name != parser_name) continue;
    selected_parser = &parser;
    nightjar::write_file(std::format("corpus/sample{}", &parser - nightjar::test::get_parsers().data()),
                         parser.create_sample());
  }
  if (!selected_parser) throw nightjar::Error("set PARSER to the name of a parser");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  selected_parser->parse("files", {reinterpret_cast<const char*>(bytes), size});
  return 0;
} catch (const nightjar::Error&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
