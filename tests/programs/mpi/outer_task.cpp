// outer_task LIMIT: makes dlrun's exchange with the launcher that started it, and prints what it learnt.

#include <cstdio>

#include "outer/outer.hpp"

namespace {

std::string every_byte() {
  std::string bytes;
  for (int index = 0; index < 2048; ++index) bytes += static_cast<char>(index + index / 256);
  return bytes;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const auto environment = dlrun::current_environment();
  if (!dlrun::has_outer_exchange(environment)) return std::puts("alone") < 0 ? 1 : 0;
  const auto met = dlrun::exchange_with_outer(environment, every_byte, dlrun::parse_duration(arguments[1]).value());
  if (met) {
    std::printf("%d of %d: %s %s\n", met->rank, met->size, met->offer == every_byte() ? "intact" : "damaged",
                dlrun::encode_key(met->secret).c_str());
  } else {
    std::fprintf(stderr, "%s\n", met.error().message.c_str());
  }
  return met ? 0 : 1;
}
