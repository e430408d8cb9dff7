#pragma once

#include <cstdint>
#include <string_view>

namespace gradatim::trainer {

// The distance of a key that would only mislead as a suggestion.
inline constexpr std::size_t kFarKey = SIZE_MAX;

// How far what the user typed is from a key, for suggesting one. "lr", "train.lr" and
// "learning_rate" are all near optimizer.lr, and "model" is near model.name.
std::size_t key_distance(std::string_view typed, std::string_view key);

}  // namespace gradatim::trainer
