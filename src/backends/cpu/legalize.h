// The copies and the scratch that the CPU's tasks need.
#pragma once

#include "lowering/builder.h"

namespace gradatim::cpu {

// Where the commands of a list run.
struct Setting {
  int threads = 1;
  bool is_body = false;
  // Whether they become part of one generated function, in place of tasks.
  bool is_native = false;

  Setting inside(const lowering::Repeat& repeat) const {
    const bool is_serial = repeat.is_native || repeat.order == lowering::Repeat::Order::parallel;
    return {is_serial ? 1 : threads, true, repeat.is_native};
  }
};

void legalize(lowering::CommandList& list, const Setting& setting);

}  // namespace gradatim::cpu
