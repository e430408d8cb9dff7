// Stands in for libFuzzer: runs a target on each file of a folder. A seed that is refused would
// leave the fuzzer little to start from, so only those named "bad-*" may be.
#include <iostream>

#include "base/files.h"
#include "target.h"

int main(int /*argc*/, char** argv) {
  int count = 0;
  for (const auto& seed : std::filesystem::directory_iterator(argv[1])) {
    std::cout << seed.path() << '\n' << std::flush;
    const std::string bytes = gradatim::read_file(seed);
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    require(was_accepted != seed.path().filename().string().starts_with("bad-"));
    ++count;
  }
  require(count > 0);
}
