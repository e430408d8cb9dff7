#include "hub/jinja/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/jinja/operators.h"

namespace gradatim::hub::jinja {
namespace {

using Kind = Value::Kind;

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style)
      : ensure_ascii_(style.ensure_ascii), sort_keys_(style.sort_keys) {
    const Value& indent = style.indent;
    const Value& separators = style.separators;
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
      case Kind::integer: return append(value.text());
      case Kind::real:
        if (!std::isfinite(value.real())) break;
        return append(value.text());
      case Kind::string: return write_string(value.string());
      case Kind::list:
        if (!value.is_sequence()) break;
        return write_each("[", value.list(), "]", depth,
                          [&](const Value& element) { write(element, depth + 1); });
      case Kind::mapping: return write_mapping(value.mapping(), depth);
      default: break;
    }
    fail("tojson cannot write {}", value.description());
  }

  void write_string(const std::string& text) {
    append(nlohmann::json(text).dump(-1, ' ', ensure_ascii_));
  }

  void write_mapping(Mapping fields, int depth) {
    if (sort_keys_) std::ranges::stable_sort(fields, is_less, &Mapping::value_type::first);
    write_each("{", fields, "}", depth, [&](const Mapping::value_type& field) {
      const Value& key = field.first;
      write_string(key.is(Kind::string) ? key.string() : to_json(key));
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

  bool ensure_ascii_;
  bool sort_keys_;
  std::optional<std::string> indent_;  // Without one, the text is a single line.
  std::string after_element_ = ", ";
  std::string after_key_ = ": ";
  std::string text_;
};

}  // namespace

std::string to_json(const Value& value, const JsonStyle& style) {
  return JsonWriter(style).dump(value);
}

}  // namespace gradatim::hub::jinja
