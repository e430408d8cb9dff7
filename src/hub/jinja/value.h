// The values of a template. They behave as Python's do under Jinja.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace gradatim::hub::jinja {

// Templates are downloaded, so what they can build is bounded.
inline constexpr std::int64_t kMaxValueBytes = 64 << 20;
inline constexpr int kMaxDepth = 100;

// Throws an Error that names what a template asks for.
[[noreturn]] void refuse(std::string_view feature);

class Value;
using List = std::vector<Value>;
using Mapping = std::vector<std::pair<std::string, Value>>;  // In the order of insertion.
using Variables = std::map<std::string, Value, std::less<>>;

// A missing variable or field. It prints and loops as nothing, and most other uses are errors.
struct Undefined {
  std::string name;
};

// Cheap to copy. Only a namespace can change, and no value can hold one, so there are no cycles.
class Value {
 public:
  enum class Kind : std::uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    mapping,
    space
  };

  Value(Undefined undefined = {}) : data_(std::move(undefined)) {}
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool flag) : data_(flag) {}
  Value(std::int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(const char*) = delete;  // It would become a bool.
  Value(std::string text);
  Value(List list);
  Value(Mapping mapping);
  static Value make_namespace();

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind other) const { return kind() == other; }
  // Reals come only from the data. They are printed and compared, and take no part in arithmetic.
  bool is_number() const { return is(Kind::integer) || is(Kind::boolean); }
  // For messages: "a string".
  std::string description() const;
  // Roughly the memory that it would take if it shared nothing.
  std::int64_t bytes() const { return bytes_; }

  // Each throws for a value of another kind.
  std::int64_t integer() const;
  const std::string& string() const;
  const List& list() const;
  const Mapping& mapping() const;

  bool truth() const;
  // What `{{ value }}` prints.
  std::string text() const;
  // What a loop visits: a list's elements, a mapping's keys or a string's characters.
  List elements() const;
  std::int64_t length() const;
  // `value[key]`, and `value.key`.
  Value at(const Value& key) const;
  // Sets a field of a namespace.
  void assign(const std::string& name, const Value& value) const;

  bool operator==(const Value& other) const;

 private:
  template <class T>
  using Shared = std::shared_ptr<T>;

  void expect(Kind kind) const;
  double as_real() const;
  void account_for(const Value& element);

  std::variant<Undefined, std::nullptr_t, bool, std::int64_t, double, Shared<const std::string>,
               Shared<const List>, Shared<const Mapping>, Shared<Variables>>
      data_;
  std::int64_t bytes_ = sizeof(Value);
  int depth_ = 0;
};

// Throws if a value or the output would be too large.
void check_size(std::int64_t bytes);

}  // namespace gradatim::hub::jinja
