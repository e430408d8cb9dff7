#pragma once

#include "fuzz/pool.h"

namespace gradatim::oracle {

// One random op, or a short idiom, on tensors of the pool.
Tensor random_move(Pool& pool);

}  // namespace gradatim::oracle
