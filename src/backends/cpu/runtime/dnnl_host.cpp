#include "backends/cpu/runtime/dnnl_host.h"

#include <fmt/format.h>

#include "backends/cpu/runtime/dnnl.h"

namespace gradatim::cpu {

std::string describe_dnnl() {
  const dnnl::version_t& version = *dnnl::version();
  return fmt::format("oneDNN {}.{}.{} {}, ISA {}, hints {}", version.major, version.minor,
                     version.patch, version.hash, fmt::underlying(dnnl::get_effective_cpu_isa()),
                     fmt::underlying(dnnl::get_cpu_isa_hints()));
}

}  // namespace gradatim::cpu
