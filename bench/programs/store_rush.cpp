// Rank 1 connects 2,000 clients to the job's TCPStore at once, and prints the milliseconds until the last is done. Each
// does what a PyTorch rank does at its start, and awaits every answer before its next request.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <vector>

namespace {

constexpr int kClients = 2000;
constexpr std::size_t kAddressSize = 200;  // About that of Gloo's.

struct Exchange {
  std::string request;
  std::size_t reply_size;
};

struct Client {
  int socket = -1;
  std::vector<Exchange> exchanges;
  std::size_t begun = 0;
  std::size_t awaited = 0;
};

void check(bool good, const char* action) {
  if (good) return;
  std::perror(action);
  std::exit(1);
}

template <typename Integer>
std::string bytes_of(Integer integer) {
  return {reinterpret_cast<const char*>(&integer), sizeof integer};
}

std::string counted(const std::string& text) { return bytes_of<std::uint64_t>(text.size()) + text; }
std::string key_of(int client) { return counted("/default_pg/0/" + std::to_string(client % kClients)); }
std::string greeting() { return '\0' + bytes_of<std::uint32_t>(0x3C85F7CE) + "\15ping"; }

std::vector<Exchange> exchanges_of(int client) {
  const std::string one = bytes_of<std::uint64_t>(1);
  return {{greeting(), 4},
          {"\4" + counted("init/") + one, 8},
          {"\1" + key_of(client) + counted(std::string(kAddressSize, 'x')) + "\6" + one + key_of(client + 1), 1},
          {"\3" + key_of(client + 1), 8 + kAddressSize}};
}

int number_in(const char* variable) { return static_cast<int>(std::strtol(std::getenv(variable), nullptr, 10)); }

// -1 if nobody listens.
int call(int flags) {
  static const sockaddr_in address{AF_INET, htons(number_in("MASTER_PORT")), {inet_addr(std::getenv("MASTER_ADDR"))}};
  const int descriptor = socket(AF_INET, SOCK_STREAM | flags, 0);
  check(descriptor >= 0, "socket");
  const int on = 1;
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 || errno == EINPROGRESS) {
    return descriptor;
  }
  close(descriptor);
  return -1;
}

void send_all(int socket, const std::string& bytes) {
  check(write(socket, bytes.data(), bytes.size()) == std::ssize(bytes), "write");
}

double now_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) / 1e6;
}

// Whether the client is done.
bool step(Client& client, std::uint32_t events) {
  if ((events & EPOLLIN) != 0) {
    std::array<char, 1024> buffer{};
    const ssize_t count = read(client.socket, buffer.data(), buffer.size());
    check(count > 0 && static_cast<std::size_t>(count) <= client.awaited, "read");
    client.awaited -= count;
  }
  if (client.awaited > 0) return false;
  if (client.begun == client.exchanges.size()) return true;
  send_all(client.socket, client.exchanges[client.begun].request);
  client.awaited = client.exchanges[client.begun++].reply_size;
  return false;
}

double rush() {
  std::vector<Client> clients(kClients);
  for (int index = 0; index < kClients; ++index) clients[index].exchanges = exchanges_of(index);
  const int epoll = epoll_create1(0);
  const double start = now_ms();
  for (Client& client : clients) {
    client.socket = call(SOCK_NONBLOCK);
    epoll_event event{EPOLLIN | EPOLLOUT | EPOLLET, {&client}};
    check(epoll_ctl(epoll, EPOLL_CTL_ADD, client.socket, &event) == 0, "connect");
  }
  std::array<epoll_event, 256> events{};
  for (int done = 0; done < kClients;) {
    const int count = epoll_wait(epoll, events.data(), events.size(), -1);
    for (int index = 0; index < count; ++index) {
      done += step(*static_cast<Client*>(events[index].data.ptr), events[index].events) ? 1 : 0;
    }
  }
  return now_ms() - start;
}

}  // namespace

int main() {
  if (number_in("RANK") != 1) return 0;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  int first = -1;  // PyTorch's server takes a while to be there.
  while ((first = call(0)) < 0) usleep(100'000);
  send_all(first, greeting());
  std::array<char, 4> pong{};
  check(read(first, pong.data(), pong.size()) > 0, "read");

  std::printf("%.3f\n", rush());
  send_all(first, "\1" + counted("/done") + counted(""));
}
