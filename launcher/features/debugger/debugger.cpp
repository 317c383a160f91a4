// Connects a debugger's prompt in a rank to the user's terminal. The rank speaks protocol/hooks.hpp, and the terminal
// protocol/prompts.hpp.

#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "features/debugger/pseudo_terminal.hpp"
#include "os/buffered_socket.hpp"
#include "os/sockets.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kLongestExit = kMinute;
constexpr char kInterruptKey = '\x03';
constexpr std::string_view kEraseLine = "\x05\x15";  // Ctrl-E and Ctrl-U.

class Debugger : public Feature {
 public:
  explicit Debugger(NodeContext& context) : context_(context) {}

  void on_hook_connection(int rank, const Fields& fields, int socket) override;
  void on_stop() override;
  void on_exit(int /*local_rank*/, int /*wait_status*/) override {
    for (auto next = prompts_.begin(); next != prompts_.end();) read((next++)->second);
  }
  void obey(const ToPrompt& order);

 private:
  struct Prompt {
    int number = 0;
    int rank = 0;
    pid_t pid = 0;
    bool takes_signals = false;  // Python interrupts only its main thread.
    std::unique_ptr<BufferedSocket> socket;
    std::unique_ptr<PseudoTerminal> terminal;  // Once it has its turn.
    bool has_keyboard = false;
    bool lacks_commands = false;
    std::int64_t keys_received = 0;
  };

  void tell(const Prompt& prompt, decltype(FromPrompt::event) event) const {
    context_.report(FromPrompt{{context_.index, prompt.number}, std::move(event)});
  }
  void read(Prompt& prompt);
  void grant(Prompt& prompt, const PromptGranted& turn);
  void type(Prompt& prompt, const PromptKeys& keys);
  void show(Prompt& prompt);
  void leave(Prompt& prompt, std::string_view how);
  void end_unattended();

  NodeContext& context_;
  std::map<int, Prompt> prompts_;
  std::map<int, Milliseconds> quits_;  // By rank.
  int count_ = 0;
  Timer stop_{[this] { end_unattended(); }};
};

void Debugger::on_hook_connection(int rank, const Fields& fields, int socket) {
  if (fields.size() != 3 || fields[0] != "prompt" || context_.is_stopping) return;
  Prompt& prompt = prompts_[count_] = {count_, rank, process_at_other_end(socket), fields[2] == "main"};
  ++count_;
  prompt.socket = std::make_unique<BufferedSocket>(duplicate(socket), [this, &prompt] { read(prompt); });
  context_.debugging[rank] = Debugging::kAtPrompt;
  tell(prompt, PromptWanted{rank, prompt.pid, context_.host, printable(fields[1])});
}

void Debugger::read(Prompt& prompt) {
  while (prompt.socket->receive()) {
    const auto frame = take_fields(prompt.socket->incoming());
    if (frame && !*frame) continue;
    if (!frame || **frame != Fields{"command"})
      return leave(prompt, frame && (*frame)->size() == 2 ? (**frame)[1] : "");
    tell(prompt, CommandWanted{});
  }
  if (prompt.socket->has_ended()) leave(prompt, "");
}

void Debugger::obey(const ToPrompt& order) {
  const auto found = prompts_.find(order.id.number);
  if (found == prompts_.end()) return;
  Prompt& prompt = found->second;
  if (!prompt.terminal && !std::holds_alternative<PromptGranted>(order.event)) return;
  handle_message(Overloaded{
                     [&](const PromptGranted& turn) { grant(prompt, turn); },
                     [&](const PromptKeys& keys) { type(prompt, keys); },
                     [&](const PromptCommand& command) {
                       prompt.lacks_commands = command.line.empty();
                       prompt.socket->send(encode_fields({command.line}));
                     },
                     [&](PromptShown) { prompt.terminal->await_output(); },
                 },
                 order.event);
}

void Debugger::grant(Prompt& prompt, const PromptGranted& turn) {
  try {
    prompt.terminal = std::make_unique<PseudoTerminal>([this, &prompt] { show(prompt); });
  } catch (const std::system_error& error) {
    context_.report(Warning{format("a debugger on {} gets no prompt: {}", context_.host, error.what())});
    return leave(prompt, "");
  }
  prompt.has_keyboard = turn.has_keyboard;
  prompt.terminal->resize(turn.window);
  prompt.terminal->await_output();
  prompt.socket->send(encode_fields({turn.has_keyboard ? "keys" : "commands"}));
  send_descriptors(prompt.socket->descriptor(), {prompt.terminal->inner_end()});
}

void Debugger::type(Prompt& prompt, const PromptKeys& keys) {
  if (keys.bytes.empty()) return leave(prompt, "");
  prompt.keys_received += std::ssize(keys.bytes);
  PseudoTerminal& terminal = *prompt.terminal;
  if (terminal.resize(keys.window)) kill(prompt.pid, SIGWINCH);
  const std::size_t last = keys.bytes.rfind(kInterruptKey);
  if (last == std::string::npos || !terminal.has_interrupt_key()) return terminal.type(keys.bytes);
  if (prompt.takes_signals) {
    kill(prompt.pid, SIGINT);
  } else {
    terminal.type(kEraseLine);
  }
  terminal.type(std::string_view(keys.bytes).substr(last + 1));
}

void Debugger::show(Prompt& prompt) {
  std::string bytes = prompt.terminal->take_output();
  bytes.empty() ? prompt.terminal->await_output() : tell(prompt, PromptText{std::move(bytes)});
}

// `how` is empty unless the rank has said that it leaves. The end of the connection is the answer.
void Debugger::leave(Prompt& prompt, std::string_view how) {
  using How = PromptLeft::How;
  PromptLeft left{how == "step" ? How::kStep : how == "continue" ? How::kContinue : How::kEnd, prompt.keys_received};
  if (prompt.terminal) {
    show(prompt);
    left.keys_unread = prompt.terminal->take_unread_keys();
  }
  tell(prompt, std::move(left));

  const int rank = prompt.rank;
  const Debugging end = prompt.lacks_commands ? Debugging::kUnattended : Debugging::kQuit;
  const Debugging state = how == "quit" && !context_.is_stopping ? end : Debugging::kNone;
  prompts_.erase(int{prompt.number});
  if (state != Debugging::kNone) quits_[rank] = monotonic_now();
  context_.last_calls[rank] = monotonic_now();
  const bool has_another = std::ranges::any_of(prompts_, [&](const auto& it) { return it.second.rank == rank; });
  if (state != Debugging::kNone || !has_another) context_.debugging[rank] = state;
}

// A script that still runs long after a quit has caught that.
void Debugger::on_stop() {
  for (const auto& [rank, time] : quits_) {
    if (monotonic_now() - time > kLongestExit && !context_.exceptions.contains(rank)) context_.debugging.erase(rank);
  }
  stop_.start(0);  // After the signal, which ends most ranks without a word.
}

// A user at the keyboard may still let the rank go on, and so save its work.
void Debugger::end_unattended() {
  for (auto next = prompts_.begin(); next != prompts_.end();) {
    Prompt& prompt = (next++)->second;
    if (!prompt.terminal) {
      leave(prompt, "");
    } else if (!prompt.has_keyboard) {
      shutdown(prompt.socket->descriptor(), SHUT_WR);
    }
  }
}

}  // namespace

std::unique_ptr<Feature> make_debugger(NodeContext& context) {
  return context.job.frameworks.hooks ? std::make_unique<Debugger>(context) : nullptr;
}

void obey(NodeContext& context, const ToPrompt& order) {
  if (auto* debugger = context.find<Debugger>()) debugger->obey(order);
}

}  // namespace dlrun
