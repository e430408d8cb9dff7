#pragma once

#include <string>

namespace gradatim::cpu {

// oneDNN's version and the instructions that it will use, which decide its layouts and its scratch.
std::string describe_dnnl();

}  // namespace gradatim::cpu
