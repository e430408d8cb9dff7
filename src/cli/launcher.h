// Starting the ranks of `cluster.ranks=N` on this host, for a command that no launcher started.
#pragma once

#include "trainer/config/settings.h"

namespace gradatim::cli {

bool must_launch_ranks(const trainer::Settings& settings);

// Runs `gradatim train` with these arguments on each rank, and returns the job's exit status.
int launch_ranks(const trainer::Settings& settings, const std::vector<std::string>& arguments);

// For a rank to call as it starts. The first of those that `launch_ranks` started takes Ctrl-C.
void join_launched_ranks();

}  // namespace gradatim::cli
