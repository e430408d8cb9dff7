#include <gradatim/base.h>

namespace gradatim {

std::string_view version() { return GRADATIM_VERSION; }

}  // namespace gradatim
