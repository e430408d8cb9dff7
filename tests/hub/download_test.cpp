// The rules that downloads follow. Whole ones are tested in tests/python/test_hub.py.
#include <pwd.h>

#include "hub/backoff.h"
#include "hub/etag.h"
#include "hub/expand_path.h"
#include "hub/settings.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::hub {
namespace {

using namespace std::chrono_literals;

TEST(Backoff, DoublesThePauseAndThenGivesUp) {
  Backoff backoff;
  for (const std::int64_t milliseconds : {250, 500, 1000, 2000, 4000, 8000}) {
    EXPECT_EQ(backoff.pause_after({.status = 503}), std::chrono::milliseconds{milliseconds});
  }
  EXPECT_EQ(backoff.pause_after({.status = 503}), std::nullopt);
}

TEST(Backoff, RetriesOnlyWhatMayPass) {
  for (const int status : {408, 429, 500, 504}) {
    EXPECT_EQ(Backoff().pause_after({.status = status}), 250ms);
  }
  for (const int status : {200, 302, 401, 404}) {
    EXPECT_EQ(Backoff().pause_after({.status = status}), std::nullopt);
  }
  EXPECT_EQ(Backoff().pause_after({.fault = HttpFault::dropped}), 250ms);
  EXPECT_EQ(Backoff().pause_after({.fault = HttpFault::unreachable}), 250ms);
  EXPECT_EQ(Backoff().pause_after({.fault = HttpFault::lasting}), std::nullopt);
}

TEST(Backoff, WaitsAsLongAsTheServerAsksWithinReason) {
  const auto pause = [](const std::string& asked) {
    return Backoff().pause_after({.status = 429, .headers = {{"retry-after", asked}}});
  };
  EXPECT_EQ(pause("7"), 7s);
  EXPECT_EQ(pause("240"), 240s);
  EXPECT_EQ(pause("9000000000000000000"), 1h);
  for (const char* odd : {"-1", "1.5", "99999999999999999999", "Wed, 21 Oct 2026 07:28:00 GMT"}) {
    EXPECT_EQ(pause(odd), 250ms);
  }
}

TEST(Backoff, WaitsForAUsedUpQuotaToBeRenewed) {
  const auto pause = [](int status, const std::string& limit) {
    return Backoff().pause_after(
        {.status = status, .headers = {{"ratelimit", limit}, {"retry-after", "7"}}});
  };
  EXPECT_EQ(pause(429, R"("resolvers";r=0;t=299)"), 300s);
  EXPECT_EQ(pause(429, R"("api" ; r = 0 ; t = 5, "pages";r=9;t=60)"), 6s);
  EXPECT_EQ(pause(503, R"("resolvers";r=0;t=299)"), 7s);
  for (const char* other : {R"("api";r=10;t=299)", R"("api";r=0;t=)", R"("api";r=0;t=-1)", ""}) {
    EXPECT_EQ(pause(429, other), 7s) << other;
  }
}

TEST(ExpandPath, ReplacesWhatPythonDoes) {
  setenv("GRADATIM_TEST_DISK", "/a b", 1);
  setenv("GRADATIM_TEST_EMPTY", "", 1);
  EXPECT_EQ(expand_path("$GRADATIM_TEST_DISK/c${GRADATIM_TEST_DISK}d$GRADATIM_TEST_EMPTY.e"),
            "/a b/c/a bd.e");
  const passwd& root = *getpwuid(0);
  const std::string expected = root.pw_dir + std::string("/c");
  EXPECT_EQ(expand_path(std::string("~") + root.pw_name + "/c"), expected);
  for (const char* kept : {"$GRADATIM_TEST_DISK2/${GRADATIM_TEST_NONE}", "${GRADATIM_TEST_DISK",
                           "a$", "$$/${}", "~no such user/a", "a/~"}) {
    EXPECT_EQ(expand_path(kept), kept);
  }
}

TEST(Token, IsForTheEndpointAlone) {
  const Settings settings{.endpoint = "https://hub.example", .token = "made-up"};
  EXPECT_EQ(settings.token_for("https://hub.example/owner/model"), "made-up");
  for (const char* url : {"http://hub.example/a", "https://hub.example:8443/a",
                          "https://cdn.hub.example/a", "https://hub.example.test/a",
                          "https://hub.example@other.test/a", "https://other.test/hub.example/"}) {
    EXPECT_EQ(settings.token_for(url), "") << url;
  }
}

using Etag = ScratchTest;

TEST_F(Etag, IsTheHashThatGitOrSha256sumPrints) {
  for (const std::string etag :
       {"f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f",
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}) {
    EXPECT_TRUE(is_hash(etag));
    EXPECT_EQ(hash_like(etag, put("file", "abc")), etag);
    EXPECT_THAT([&] { hash_like(etag, folder / "none"); }, fails_with("none"));
  }
  EXPECT_FALSE(is_hash("5d41-402a"));
  EXPECT_FALSE(is_hash(std::string(40, 'g')));
}

}  // namespace
}  // namespace gradatim::hub
