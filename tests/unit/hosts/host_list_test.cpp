#include "hosts/host_list.hpp"

#include <random>

#include "base/limits.hpp"
#include "helpers.hpp"
#include "hosts/host_entry.hpp"

namespace dlrun {
namespace {

std::string expanded(std::string_view text) {
  const auto names = expand_host_list(text);
  return names ? join(*names, " ") : show(names.error());
}

std::string compressed(std::string_view names) { return compress_host_list(*expand_host_list(names)); }

}  // namespace

TEST_CASE("host lists expand in Slurm's order") {
  CHECK(expanded("").empty());
  CHECK(expanded("n[1-3,7]") == "n1 n2 n3 n7");
  CHECK(expanded("n[08-11] m[8-11]") == "n08 n09 n10 n11 m8 m9 m10 m11");
  CHECK(expanded("n[1-003]") == "n1 n2 n3");
  CHECK(expanded("n[3,1,2],,b\ta\na") == "n3 n1 n2 b a a");
  CHECK(expanded("r[1-2]n[1-2]g[1-2]") == "r1n1g1 r1n1g2 r2n1g1 r2n1g2 r1n2g1 r1n2g2 r2n2g1 r2n2g2");
  CHECK(expanded("n[1-2]-ib.c.org") == "n1-ib.c.org n2-ib.c.org");
  CHECK(expanded("n[9223372036854775807]") == "n9223372036854775807");
}

TEST_CASE("malformed host lists are refused") {
  check_error(expanded("n[1-3"), "bad host list 'n[1-3': a '[' is not closed");
  check_error(expanded("n1-3]"), "a ']' has no '['");
  check_error(expanded("n[3-1]"), "runs backwards");
  for (const char* text :
       {"n[]", "n[a-c]", "n[1-2,]", "n[1-5:2]", "n[[1-2]]", "n[1-]", "n[-1]", "n[1-2-3]", "n[99999999999999999999]"}) {
    check_error(expanded(text), "bad host list");
  }
}

TEST_CASE("host lists stop at the limits") {
  CHECK(expand_host_list("n[1-65536]")->size() == kMaxHosts);
  for (const char* text : {"n[0-65536]", "n[1-65536],a", "n[1-65536,1]", "a[1-99999]b[1-99999]",
                           "n[0-9223372036854775807]", "a[1-65536]b[1-65536]c[1-65536]d[1-65536]"}) {
    check_error(expanded(text), "more than 65536 hosts");
  }
  check_error(expanded(std::string(251, 'n') + "[1-65536]"), "longer than 255");
  check_error(expanded("n[" + std::string(255, '0') + "1]"), "longer than 255");
}

TEST_CASE("compression keeps order, padding and repeats") {
  CHECK(compressed("").empty());
  CHECK(compressed("n1 n2 n3 n7 login n8") == "n[1-3,7],login,n8");
  CHECK(compressed("n09 n10 n9 n10 n10 n011") == "n[09-10,9-10,10,011]");
  CHECK(compressed("n n1 n") == "n,n1,n");
  CHECK(compressed("n1-ib n2-ib") == "n1-ib,n2-ib");
}

TEST_CASE("a compressed list expands to what it was") {
  const std::vector<std::string> stems = {"n", "n0", "", "r1n", "10.0.0.", "fd00::", "n9999999999999999999"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string> names;
    for (auto runs = random() % 5; runs > 0; --runs) {
      const auto& stem = stems[random() % stems.size()];
      const auto width = 1 + random() % 3;
      const char* suffix = random() % 8 == 0 ? "-ib" : "";
      auto number = random() % 105;
      for (auto count = random() % 6; count > 0; --count, number += random() % 3) {
        names.push_back(format("{}{:0{}}{}", stem, number, width, suffix));
      }
    }
    REQUIRE(expanded(compress_host_list(names)) == join(names, " "));
  }
}

TEST_CASE("no name can be read as an option or by a shell") {
  for (const char* name : {"n1", "GPU_a-1.example.org.", "10.0.0.1", "::1", "fe80::1%eth0", "::ffff:10.0.0.1"}) {
    CHECK_MESSAGE(check_host_name(name), name);
  }
  for (const char* name : {"", "-v", "..", "a:b", "[::1]", "a%h", "fe80::1%", "fe80::1%a;b", "n\u20131"}) {
    CHECK_FALSE_MESSAGE(check_host_name(name), name);
  }
  for (const char stray : std::string(" \t\n!\"#$%&'()*+,/:;<=>?@[\\]^`{|}~\x7f\xff") + '\0') {
    CHECK_FALSE(check_host_name(std::string("a") + stray + "b"));
    CHECK_FALSE(check_host_name(std::string("::1") + stray));
    CHECK_FALSE(check_user_name(std::string("a") + stray + "b"));
  }
  CHECK_FALSE(check_host_name(std::string(256, 'n')));
  CHECK(check_user_name("first.last"));
  CHECK_FALSE(check_user_name("-l"));
  CHECK_FALSE(check_user_name("::1"));
}

}  // namespace dlrun
