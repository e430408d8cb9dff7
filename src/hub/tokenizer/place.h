#pragma once

#include <cstdint>
#include <string_view>

namespace gradatim::hub {

// What comes before a piece of text, which decides whether a space is put before it.
enum class Place : std::uint8_t {
  // Nothing.
  start,
  // An added token, or a piece that a pre-tokenizer has cut off.
  after_cut,
  // More of the same piece, which has had its space.
  inside,
};

// The place of `part`, which is a view into `whole`.
inline Place place_of(std::string_view part, std::string_view whole, Place of_whole) {
  return part.begin() == whole.begin() ? of_whole : Place::after_cut;
}

}  // namespace gradatim::hub
