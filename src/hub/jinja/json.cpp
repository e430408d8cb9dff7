#include "hub/jinja/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace gradatim::hub::jinja {
namespace {

using Kind = Value::Kind;

constexpr auto kJsonOptions =
    std::to_array<std::string_view>({"ensure_ascii", "indent", "separators", "sort_keys"});

// In the order of kJsonOptions, and none where the call gives none.
std::array<Value, kJsonOptions.size()> bind_options(const Call& call) {
  std::array<Value, kJsonOptions.size()> options;
  options.fill(nullptr);
  if (call.arguments.size() > options.size() + 1)
    refuse("the filter 'tojson' with this number of arguments");
  std::copy(call.arguments.begin() + 1, call.arguments.end(), options.begin());
  for (const auto& [name, value] : call.keywords) {
    const auto* known = std::ranges::find(kJsonOptions, name);
    if (known == kJsonOptions.end()) refuse("the filter 'tojson' with '" + name + "='");
    options.at(known - kJsonOptions.begin()) = value;
  }
  return options;
}

class JsonWriter {
 public:
  explicit JsonWriter(const Call& call) {
    const auto [ensure_ascii, indent, separators, sort_keys] = bind_options(call);
    ensure_ascii_ = ensure_ascii.truth();
    sort_keys_ = sort_keys.truth();
    if (indent.is(Kind::string)) {
      indent_ = indent.string();
    } else if (!indent.is(Kind::none)) {
      check_size(indent.integer());
      indent_.emplace(std::max<std::int64_t>(indent.integer(), 0), ' ');
    }
    if (indent_) after_element_ = ",";
    if (separators.is(Kind::none)) return;
    const List pair = separators.elements();
    if (pair.size() != 2) fail("tojson takes two separators, not {}", pair.size());
    after_element_ = pair[0].string();
    after_key_ = pair[1].string();
  }

  std::string dump(const Value& value) && {
    write(value, 0);
    return std::move(text_);
  }

 private:
  void write(const Value& value, int depth) {
    switch (value.kind()) {
      case Kind::none: return append("null");
      case Kind::boolean: return append(value.truth() ? "true" : "false");
      case Kind::integer:
      case Kind::real: return append(value.text());
      case Kind::string: return write_string(value.string());
      case Kind::list:
        return write_each("[", value.list(), "]", depth,
                          [&](const Value& element) { write(element, depth + 1); });
      case Kind::mapping: return write_mapping(value.mapping(), depth);
      default: fail("tojson cannot write {}", value.description());
    }
  }

  void write_string(const std::string& text) {
    append(nlohmann::json(text).dump(-1, ' ', ensure_ascii_));
  }

  void write_mapping(Mapping fields, int depth) {
    if (sort_keys_) std::ranges::sort(fields, {}, &Mapping::value_type::first);
    write_each("{", fields, "}", depth, [&](const Mapping::value_type& field) {
      write_string(field.first);
      append(after_key_);
      write(field.second, depth + 1);
    });
  }

  void write_each(std::string_view opening, const auto& elements, std::string_view closing,
                  int depth, const auto& write_element) {
    append(opening);
    for (const auto& element : elements) {
      if (&element != elements.data()) append(after_element_);
      start_line(depth + 1);
      write_element(element);
    }
    if (!elements.empty()) start_line(depth);
    append(closing);
  }

  void start_line(int depth) {
    if (!indent_) return;
    append("\n");
    for (int level = 0; level < depth; ++level) append(*indent_);
  }

  void append(std::string_view text) {
    text_ += text;
    check_size(std::ssize(text_));
  }

  bool ensure_ascii_ = false;
  bool sort_keys_ = false;
  std::optional<std::string> indent_;  // Without one, the text is a single line.
  std::string after_element_ = ", ";
  std::string after_key_ = ": ";
  std::string text_;
};

}  // namespace

Value to_json(const Call& call) { return JsonWriter(call).dump(call.arguments.front()); }

}  // namespace gradatim::hub::jinja
