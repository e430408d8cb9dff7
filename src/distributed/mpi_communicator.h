// Communicators over MPI. A rank that waits longer than its timeout says so and aborts the
// job: MPI cannot cancel a collective, so the memory that it writes could never be freed.
#pragma once

#include "distributed/communicator.h"

namespace gradatim::distributed {

// All the processes of the job. If MPI has not been started, this starts it, and ends it at exit.
CommunicatorPtr mpi_world();

// A copy of the host program's communicator, given as MPI_Comm_c2f returns it.
CommunicatorPtr mpi_communicator(int handle);

}  // namespace gradatim::distributed
