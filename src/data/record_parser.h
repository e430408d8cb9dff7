#pragma once

#include "data/fields.h"
#include "data/reading.h"
#include "data/record.h"

namespace gradatim::data {

// Makes records of JSON objects. A field that changes what a record means is honoured or refused,
// and any other is ignored and remembered.
class RecordParser {
 public:
  // A record that is to be answered, and not learned, may be a prompt alone.
  enum class Answers : std::uint8_t { required, optional };

  explicit RecordParser(const Columns& columns = {}, Rules rules = Rules::current,
                        Answers answers = Answers::required);

  Record parse(const OrderedJson& object);

  // For tables: throws unless an object with these fields is some kind of record.
  void check_kind(const OrderedJson& object) const;
  // Whether a table's cells under this plain name hold JSON.
  bool holds_json(std::string_view name) const;

  const std::set<std::string>& ignored() const { return ignored_; }

 private:
  // The last two are a chat and an instruction whose fields have other well-known names.
  enum class Kind : std::uint8_t { chat, completion, instruction, text, conversation, question };

  Kind kind_of(const Fields& fields) const;
  Record take_example(Kind kind, Fields& fields) const;
  Record take_completion(Fields& fields) const;
  bool take_is_wanted(Kind kind, Fields& fields) const;
  void check_rest(Kind kind, const Record& record, const Fields& fields) const;
  std::string naming_keys(Kind kind) const;
  OrderedJson only_texts(const OrderedJson& object) const;

  // Set if the user named the columns.
  std::optional<Kind> named_;
  std::string prompt_, completion_, text_, messages_;
  Rules rules_;
  Answers answers_;
  std::set<std::string> ignored_;
};

}  // namespace gradatim::data
