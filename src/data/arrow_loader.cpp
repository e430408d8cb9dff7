#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <set>
#include <span>

#include "base/error.h"
#include "base/os.h"
#include "data/arrow_module.h"

namespace gradatim::data {
namespace {

// The first page and the end of each read-only part of the libraries in this process.
using Segments = std::set<std::pair<std::uintptr_t, std::uintptr_t>>;

Segments read_only_segments() {
  const auto add = [](dl_phdr_info* library, std::size_t /*size*/, void* segments) {
    const auto page = static_cast<std::uintptr_t>(getpagesize());
    for (const auto& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_W) != 0) continue;
      // Whole pages only, since one at an edge may be shared with a part that is written.
      const std::uintptr_t begin = library->dlpi_addr + header.p_vaddr;
      const std::uintptr_t first = (begin + page - 1) / page * page;
      const std::uintptr_t end = (begin + header.p_filesz) / page * page;
      if (first < end) static_cast<Segments*>(segments)->emplace(first, end);
    }
    return 0;
  };
  Segments segments;
  dl_iterate_phdr(add, &segments);
  return segments;
}

struct LoadedArrow {
  const ArrowModule* module;
  // Of the libraries that came with it.
  Segments code;
};

LoadedArrow load_arrow(std::string_view file) {
  const Segments before = read_only_segments();
  try {
    void* library =
        os::load_private_library(os::own_library().replace_filename("libgradatim_arrow.so"));
    void* entry = os::find_symbol(library, "gradatim_arrow");
    if (entry == nullptr) fail("libgradatim_arrow.so is another library");
    Segments code = read_only_segments();
    std::erase_if(code, [&](const auto& segment) { return before.contains(segment); });
    return {reinterpret_cast<decltype(&gradatim_arrow)>(entry)(), std::move(code)};
  } catch (const Error& error) {
    fail("cannot read {} without Apache Arrow: {}; install Gradatim again, or save it as JSONL",
         file, error.what());
  }
}

}  // namespace

void with_arrow(std::string_view file, const std::function<void(const ArrowModule&)>& read) {
  static const LoadedArrow arrow = load_arrow(file);
  read(*arrow.module);
  // C++ libraries cannot be unloaded. These pages come back from their files if they are used
  // again.
  for (const auto& [first, end] : arrow.code) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
    madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
  }
}

}  // namespace gradatim::data
