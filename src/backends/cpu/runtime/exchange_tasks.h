// Tasks that involve the other ranks. They run even after a failure, so that no rank is left
// waiting.
#pragma once

#include "backends/cpu/runtime/task.h"
#include "distributed/communicator.h"

namespace gradatim::cpu {

// Starts an exchange like `layout`, between these places. Both must stay as they are until the
// wait.
std::unique_ptr<Task> make_exchange_task(Address sent, Address received,
                                         const distributed::Exchange& layout);
std::unique_ptr<Task> make_wait_task(Address received);

// Afterwards, if any rank's run has failed, every rank's has.
std::unique_ptr<Task> make_error_all_reduce_task();

}  // namespace gradatim::cpu
