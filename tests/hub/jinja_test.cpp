// Templates are compared with transformers in tests/python/test_chat_template.py. These values
// have no literal, and so can only be passed in.
#include <gtest/gtest.h>

#include "hub/jinja/parser.h"
#include "hub/jinja/renderer.h"

namespace gradatim::hub::jinja {
namespace {

TEST(Jinja, TreatsRealsAsPythonDoes) {
  const Variables variables = {{"all", List{0.1, 2.0, -0.0, 1e15, 1e16, 1e-4, 1.5e-5}}};
  const auto rendered = [&](const char* source) { return render(parse(source), variables, 0); };
  EXPECT_EQ(rendered("{{ all|tojson }}"),
            "[0.1, 2.0, -0.0, 1000000000000000.0, 1e+16, 0.0001, 1.5e-05]");
  EXPECT_EQ(rendered("{{ all[1] }} {{ all[1] == 2 }} {{ all[0] == all[1] }} {{ not all[2] }}"),
            "2.0 True False True");
  EXPECT_EQ(rendered("{{ all[1] is number }} {{ all[1] is integer }} {{ all[1] is float }}"),
            "True False True");
}

}  // namespace
}  // namespace gradatim::hub::jinja
