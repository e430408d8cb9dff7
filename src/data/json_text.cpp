#include "data/json_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"
#include "hub/text_file.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

// An object that keeps its order is searched key by key.
constexpr int kMaxKeys = 16'384;

bool has_long_integer(std::string_view text) {
  constexpr int kDigitsOfInt64 = 19;
  const auto both_digits = [](char a, char) { return a >= '0' && a <= '9'; };
  return !std::ranges::search_n(text, kDigitsOfInt64, '0', both_digits).empty();
}

// Throws an Error past the limits, and nlohmann's exceptions for bad JSON.
OrderedJson parse_within_limits(std::string_view text) {
  using Event = OrderedJson::parse_event_t;
  std::array<int, hub::kMaxJsonDepth + 1> keys_by_depth{};
  std::optional<bool> may_have_rounded;
  return OrderedJson::parse(text, [&](int depth, Event event, OrderedJson& value) {
    if (event == Event::object_start || event == Event::array_start) {
      if (depth >= hub::kMaxJsonDepth)
        fail("the record nests more than {} levels deep; flatten it", hub::kMaxJsonDepth);
      keys_by_depth[depth + 1] = 0;
    } else if (event == Event::key && ++keys_by_depth[depth] > kMaxKeys) {
      fail("the record has an object of more than {} fields; remove it", kMaxKeys);
    } else if (value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63) {
      if (!may_have_rounded) may_have_rounded = has_long_integer(text);
      if (*may_have_rounded) value = std::numeric_limits<double>::quiet_NaN();
    }
    return true;
  });
}

// The parser's message counts lines from the text's start, and may quote a huge excerpt.
std::string_view cause_of(const OrderedJson::parse_error& error) {
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find(": ") + 2);
  return cause.substr(0, cause.find("; last read"));
}

}  // namespace

OrderedJson parse_ordered_json(std::string_view text, std::int64_t line) {
  try {
    return parse_within_limits(text);
  } catch (const OrderedJson::parse_error& error) {
    const std::int64_t below = std::ranges::count(text.substr(0, error.byte - 1), '\n');
    fail("the record is not valid JSON{}: {}",
         below > 0 ? fmt::format(" at line {}", line + below) : "", cause_of(error));
  } catch (const OrderedJson::out_of_range&) {
    fail("the record holds a number that is too large; put it in quotes");
  }
}

OrderedJson unquoted(const OrderedJson& value, std::string_view name) {
  if (!value.is_string()) return value;
  const std::string_view text = hub::trim_start(value.get_ref<const std::string&>());
  if (!text.starts_with('[') && !text.starts_with('{')) return value;
  try {
    return parse_within_limits(text);
  } catch (const OrderedJson::parse_error& error) {
    fail("'{}' is a string that is not valid JSON: {}; write it with json.dumps", name,
         cause_of(error));
  } catch (const OrderedJson::out_of_range&) {
    fail("'{}' holds a number that is too large; put it in quotes", name);
  }
}

}  // namespace gradatim::data
