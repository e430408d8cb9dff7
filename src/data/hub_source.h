// Data sets on the Hub: OWNER/NAME, and then perhaps :SPLIT, :CONFIG or :CONFIG:SPLIT.
#pragma once

#include "data/sources.h"

namespace gradatim::data {

// False for what could be a mistyped path, so that the name of a user's file is sent nowhere: one
// that has a file's extension, or starts in a folder that exists. hf://datasets/ before it decides.
bool names_hub_dataset(const std::string& item);

// Downloads the split's files.
Source fetch_hub_dataset(const std::string& item, Use use, Rules rules);

}  // namespace gradatim::data
