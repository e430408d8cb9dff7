#include "base/error.h"

#include <fmt/format.h>

namespace gradatim {

void fail_with(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

}  // namespace gradatim
