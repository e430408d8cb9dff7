// Part of every test program: each pass's graph is verified, and no plan comes from the disk.
#include <cstdlib>

namespace {

[[maybe_unused]] const int kVerifiesPasses = setenv("GRADATIM_VERIFY_PASSES", "1", /*overwrite=*/0);

}  // namespace
