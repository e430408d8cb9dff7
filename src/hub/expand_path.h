#pragma once

#include <string>

namespace gradatim::hub {

// As Python's expandvars(expanduser(path)): replaces a leading ~ or ~USER, and then each $NAME and
// ${NAME}. An unknown user or a variable that is not set stays as it is written.
std::string expand_path(const std::string& path);

}  // namespace gradatim::hub
