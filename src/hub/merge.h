#pragma once

#include "hub/model_source.h"

namespace gradatim::hub {

// The plain model that an adapter and its base make. Each weight is read, merged in f32 and freed
// as it is written. With no `dtype`, it is rounded to the type that the base stores it in.
ModelFiles merge_from_files(const ModelSource& source, std::optional<DType> dtype);

}  // namespace gradatim::hub
