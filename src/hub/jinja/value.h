// The values of a template. They behave as Python's do under Jinja.
#pragma once

#include <cstdint>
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
struct Statement;
using List = std::vector<Value>;
using Mapping = std::vector<std::pair<Value, Value>>;  // In the order of insertion.
// A scope has few names, so they are searched in turn.
using Variables = std::vector<std::pair<std::string, Value>>;

// A missing variable or field. It prints and loops as nothing, and most other uses are errors.
struct Undefined {
  std::string name;
};

// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> elements;
  std::int64_t index;
};

// A macro, and the scope that defined it. A built-in function or a method has no `macro`.
struct Function {
  const Statement* macro = nullptr;
  std::size_t scope = 0;
};

// Cheap to copy. Only a namespace can change, and no value can hold a namespace, a loop or a
// function. So there are no cycles, and no macro outlives its scope.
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
    space,
    loop,
    function,
  };

  // Python's types that act as a string or a list in most ways.
  enum class Subtype : std::uint8_t {
    plain,
    // A string marked `safe`. What is added to it gets its HTML escaped.
    markup,
    tuple,
    // A mapping's keys, values or items.
    view,
    // What filters such as `select` give. It has no length, and is true even if empty.
    generator,
  };

  Value(Undefined undefined = {}) : data_(std::move(undefined)) {}
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool flag) : data_(flag) {}
  Value(std::int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(const char*) = delete;  // It would become a bool.
  Value(std::string text, Subtype subtype = Subtype::plain);
  Value(List list, Subtype subtype = Subtype::plain);
  Value(Mapping mapping);
  Value(Loop loop) : data_(std::move(loop)) {}
  Value(Function function) : data_(function) {}
  static Value make_namespace();

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  Subtype subtype() const { return subtype_; }
  bool is(Kind other) const { return kind() == other; }
  bool is(Subtype other) const { return subtype_ == other; }
  bool is_whole() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  // A list or a tuple.
  bool is_sequence() const { return is(Kind::list) && (is(Subtype::plain) || is(Subtype::tuple)); }
  // For messages: "a string".
  std::string description() const;
  // Roughly the memory that it would take if it shared nothing.
  std::int64_t bytes() const { return bytes_; }

  // Each throws for a value of another kind.
  std::int64_t integer() const;
  double real() const;  // Of any number.
  const std::string& string() const;
  const List& list() const;
  const Mapping& mapping() const;
  const Loop& loop() const;
  const Function& function() const;

  bool truth() const;
  // What `{{ value }}` prints: Python's str().
  std::string text() const;
  // What a loop visits: a list's elements, a mapping's keys or a string's characters.
  List elements() const;
  std::int64_t length() const;
  // A mapping's value for the key, or null.
  const Value* find(const Value& key) const;
  // `value[key]` and `value.name`. They differ in whether a mapping's keys or its methods win.
  Value at(const Value& key) const;
  Value attribute(const Value& name) const;
  // Sets a field of a namespace.
  void assign(const std::string& name, const Value& value) const;

  bool operator==(const Value& other) const;

 private:
  template <class T>
  using Shared = std::shared_ptr<T>;

  void expect(Kind kind) const;
  void account_for(const Value& element);

  std::variant<Undefined, std::nullptr_t, bool, std::int64_t, double, Shared<const std::string>,
               Shared<const List>, Shared<const Mapping>, Shared<Variables>, Loop, Function>
      data_;
  std::int64_t bytes_ = sizeof(Value);
  int depth_ = 0;
  Subtype subtype_ = Subtype::plain;
};

// Null if there is no such name.
const Value* find_variable(const Variables& variables, std::string_view name);
void set_variable(Variables& variables, std::string_view name, Value value);
// A key that is there already keeps its place.
void set_key(Mapping& mapping, const Value& key, Value value);

// Throws if a value or the output would be too large.
void check_size(std::int64_t bytes);

}  // namespace gradatim::hub::jinja
