#include "driver/cubin.h"

#include <xxhash.h>

#include <cstring>
#include <sstream>

#include "compiler/compile.h"
#include "device/failure.h"
#include "device/settings.h"

namespace gradatim::simulated_gpu {
namespace {

constexpr std::string_view kMagic = "simulated cubin\n";

struct CubinHeader {
  std::uint64_t compiler;
  std::uint64_t object_size;
  std::uint64_t object_hash;
};

std::uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string embedded_ir(std::string_view ptx) {
  constexpr std::string_view kPrefix = "//ir ";
  std::string ir;
  std::istringstream lines{std::string(ptx)};
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kPrefix)) ir.append(line, kPrefix.size()).push_back('\n');
  }
  require(!ir.empty(), CUDA_ERROR_INVALID_PTX, "the PTX carries no IR in '{}' lines", kPrefix);
  return ir;
}

}  // namespace

std::uint64_t compiler_identity() {
  // A cubin that ptxas never saw must not be reused by a run that asks for ptxas.
  return hash_of(
      fmt::format("{} {} {}", GRADATIM_COMPILER_HASH, host_processor(), settings().run_ptxas));
}

std::string make_cubin(std::string_view ptx) {
  const std::string object = compile_for_host(embedded_ir(ptx));
  const CubinHeader header{compiler_identity(), object.size(), hash_of(object)};
  return std::string(kMagic)
      .append(reinterpret_cast<const char*>(&header), sizeof header)
      .append(object);
}

std::string_view object_in_cubin(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  require(std::strncmp(bytes, kMagic.data(), kMagic.size()) == 0, CUDA_ERROR_INVALID_IMAGE,
          "the image did not come from the simulated cuLinkComplete");
  CubinHeader header{};
  std::memcpy(&header, bytes + kMagic.size(), sizeof header);
  require(header.compiler == compiler_identity(), CUDA_ERROR_NO_BINARY_FOR_GPU,
          "the cubin is for a simulated GPU of another name");
  const std::string_view object(bytes + kMagic.size() + sizeof header, header.object_size);
  require(hash_of(object) == header.object_hash, CUDA_ERROR_INVALID_IMAGE, "the cubin is damaged");
  return object;
}

}  // namespace gradatim::simulated_gpu
