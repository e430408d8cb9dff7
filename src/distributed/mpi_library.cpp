#include "distributed/mpi_library.h"

#include "base/error.h"
#include "base/os.h"

namespace gradatim::distributed {
namespace {

// Open MPI has kept this interface since version 3.
constexpr const char* kName = "libmpi.so.40";

// The library must be the host program's if that has one, and else that of the launcher.
void* open_library() {
  if (void* own = os::loaded_library(kName)) return own;
  std::filesystem::path path = kName;
  if (const auto given = os::environment("GRADATIM_MPI_LIBRARY")) {
    path = *given;
  } else if (const auto launcher = os::find_program("mpirun")) {
    const std::filesystem::path beside = launcher->parent_path().parent_path() / "lib" / kName;
    if (exists(beside)) path = beside;
  }
  try {
    return os::load_library(path);
  } catch (const Error& error) {
    fail(
        "sharding needs Open MPI, which cannot be loaded: {}. Install openmpi from conda-forge or "
        "your system, and put its mpirun on the PATH or its {} in GRADATIM_MPI_LIBRARY",
        error.what(), kName);
  }
}

MpiLibrary load() {
  void* library = open_library();
  const auto find = [&]<class T>(T& pointer, const char* name) {
    pointer = reinterpret_cast<T>(os::find_symbol(library, name));
    if (pointer == nullptr)
      fail("the MPI library has no {}; sharding needs Open MPI 3 or later", name);
  };
  MpiLibrary mpi{};
  find(mpi.world, "ompi_mpi_comm_world");
  find(mpi.null, "ompi_mpi_comm_null");
  find(mpi.errors_are_fatal, "ompi_mpi_errors_are_fatal");
  find(mpi.uint8, "ompi_mpi_uint8_t");
  find(mpi.uint16, "ompi_mpi_uint16_t");
  find(mpi.uint32, "ompi_mpi_uint32_t");
  find(mpi.uint64, "ompi_mpi_uint64_t");
  find(mpi.initialized, "MPI_Initialized");
  find(mpi.finalized, "MPI_Finalized");
  find(mpi.init_thread, "MPI_Init_thread");
  find(mpi.finalize, "MPI_Finalize");
  find(mpi.abort, "MPI_Abort");
  find(mpi.comm_f2c, "MPI_Comm_f2c");
  find(mpi.comm_dup, "MPI_Comm_dup");
  find(mpi.comm_free, "MPI_Comm_free");
  find(mpi.comm_rank, "MPI_Comm_rank");
  find(mpi.comm_size, "MPI_Comm_size");
  find(mpi.comm_set_errhandler, "MPI_Comm_set_errhandler");
  find(mpi.iallgather, "MPI_Iallgather");
  find(mpi.ialltoall, "MPI_Ialltoall");
  find(mpi.test, "MPI_Test");
  return mpi;
}

}  // namespace

const MpiLibrary& MpiLibrary::get() {
  static const MpiLibrary mpi = load();
  return mpi;
}

}  // namespace gradatim::distributed
