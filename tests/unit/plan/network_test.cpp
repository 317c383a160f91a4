#include "plan/network.hpp"

#include <doctest/doctest.h>

namespace dlrun {

TEST_CASE("--iface takes names, addresses and blocks of both families") {
  const auto filter = InterfaceFilter::parse("ib0,10.1.0.0/15,fd00::/8,192.168.0.7");
  REQUIRE(filter);
  CHECK(filter->admits({"ib0", "172.16.0.1"}));
  CHECK(filter->admits({"eth0", "10.0.255.1"}));
  CHECK(filter->admits({"eth0", "fd12::1"}));
  CHECK(filter->admits({"eth0", "192.168.0.7"}));
  CHECK_FALSE(filter->admits({"ib01", "10.2.0.1"}));
  CHECK_FALSE(filter->admits({"eth0", "192.168.0.8"}));
  for (const char* text : {"", "a,", "10.0.0.0/33", "eth0/8", "10.0.0.0/8/8"})
    CHECK_FALSE(InterfaceFilter::parse(text));
}

}  // namespace dlrun
