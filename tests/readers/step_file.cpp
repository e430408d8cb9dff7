#include "export/step_file.h"

#include <fstream>

#include "base/os.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradatim;
  const auto path = std::filesystem::temp_directory_path() /
                    ("gradatim-fuzz-" + std::to_string(os::process_id()));
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  attempt([&] { return gstep::read(path); });
  std::filesystem::remove(path);
  return 0;
}
