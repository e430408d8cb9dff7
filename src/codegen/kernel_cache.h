// Machine code kept on disk between runs.
#pragma once

#include <functional>
#include <string>

#include "base/hash.h"

namespace gradatim::codegen {

// The code under `key` in the cache, or else what `compile` gives, which is then kept there.
std::string cached_code(Hash key, const std::function<std::string()>& compile);

}  // namespace gradatim::codegen
