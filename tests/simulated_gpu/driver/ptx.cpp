#include "driver/ptx.h"

#include <xxhash.h>

#include <cstdio>
#include <fstream>
#include <memory>

#include "device/failure.h"

namespace gradatim::simulated_gpu {
namespace {

void assemble(int descriptor, std::string_view architecture) {
  const std::string command =
      fmt::format("ptxas -arch={} --warn-on-spills --warning-as-error -o /dev/null /dev/fd/{} 2>&1",
                  architecture, descriptor);
  // NOLINTNEXTLINE(bugprone-command-processor): the command holds no text from outside.
  std::FILE* process = popen(command.c_str(), "re");
  require(process != nullptr, CUDA_ERROR_OPERATING_SYSTEM, "cannot start ptxas");
  std::string output;
  for (int c = 0; (c = std::fgetc(process)) != EOF;) output.push_back(static_cast<char>(c));
  require(pclose(process) == 0, CUDA_ERROR_INVALID_PTX, "ptxas fails for {}: {}", architecture,
          output);
}

}  // namespace

void dump_ptx(std::string_view ptx, const std::filesystem::path& folder) {
  const std::filesystem::path path =
      folder / fmt::format("{:016x}.ptx", XXH3_64bits(ptx.data(), ptx.size()));
  // If this fails, so does the write.
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(path);
  file << ptx << std::flush;
  require(file.good(), CUDA_ERROR_OPERATING_SYSTEM, "cannot write {}", path.string());
}

void check_with_ptxas(std::string_view ptx) {
  // The file has no name, so nothing is left behind. ptxas inherits its descriptor.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  require(file != nullptr && std::fwrite(ptx.data(), 1, ptx.size(), file.get()) == ptx.size() &&
              std::fflush(file.get()) == 0,
          CUDA_ERROR_OPERATING_SYSTEM, "cannot write a temporary file for ptxas");
  assemble(fileno(file.get()), "sm_80");
  assemble(fileno(file.get()), "sm_90");
}

}  // namespace gradatim::simulated_gpu
