// Open MPI, found and loaded on first use, so that a program that never shards needs none.
#pragma once

#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace gradatim::distributed {

// Each function is the one of the standard, with "MPI_" before its name.
struct MpiLibrary {
  // Throws an Error if there is none to be found.
  static const MpiLibrary& get();

  decltype(&MPI_Initialized) initialized;
  decltype(&MPI_Finalized) finalized;
  decltype(&MPI_Init_thread) init_thread;
  decltype(&MPI_Finalize) finalize;
  decltype(&MPI_Abort) abort;
  decltype(&MPI_Comm_f2c) comm_f2c;
  decltype(&MPI_Comm_dup) comm_dup;
  decltype(&MPI_Comm_free) comm_free;
  decltype(&MPI_Comm_rank) comm_rank;
  decltype(&MPI_Comm_size) comm_size;
  decltype(&MPI_Comm_set_errhandler) comm_set_errhandler;
  decltype(&MPI_Iallgather) iallgather;
  decltype(&MPI_Ialltoall) ialltoall;
  decltype(&MPI_Test) test;

  // In Open MPI a predefined handle is the address of a symbol.
  MPI_Comm world;
  MPI_Comm null;
  MPI_Errhandler errors_are_fatal;
  MPI_Datatype uint8;
  MPI_Datatype uint16;
  MPI_Datatype uint32;
  MPI_Datatype uint64;
};

}  // namespace gradatim::distributed
