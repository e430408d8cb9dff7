// Running a job through its launcher, so that it behaves like one process of the user's.
//
// mpirun answers Ctrl-C by killing its ranks, and a status other than 0 with a complaint. So it
// runs in a process group of its own, and signals and statuses pass around it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gradatim::os {

// Runs the launcher, whose arguments no shell reads, and returns the job's exit status. The job's
// leader gets the signals that ask this process to stop. The job ends with this process, however
// that ends.
int supervise(const std::filesystem::path& launcher, std::vector<std::string> arguments);

// The rest are for the job's processes, and do nothing unless it is supervised.

// Makes this one the leader. If the supervisor's stderr is a terminal, this one's becomes that.
void lead_supervised_job();
// Hands an exit status to the supervisor, and returns the one that the launcher should get.
int report_to_supervisor(int status);

}  // namespace gradatim::os
