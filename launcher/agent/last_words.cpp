#include "agent/last_words.hpp"

#include <algorithm>

#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

// The two streams and the client's socket are read in no particular order.
constexpr Milliseconds kClearlyLater = 100;

}  // namespace

Symptom read_last_words(int rank, bool has_exited, WorkerOutput& output, const Clients& clients) {
  const auto errors = output.tail(rank, Stream::kErr);
  const auto prints = output.tail(rank, Stream::kOut);
  const auto unless_survived = [&](Symptom symptom, Milliseconds time) {
    const bool went_on = std::max(prints.time, clients.last_call(rank)) > time + kClearlyLater;
    return symptom.kind == Symptom::Kind::kException && went_on && !has_exited ? Symptom() : symptom;
  };
  // Unbuffered Python writes an exception's name before its text, which alone tells a victim from a culprit.
  const auto read = [&](std::string_view text) {
    return read_symptom(has_exited ? text : text.substr(0, text.find_last_of("\r\n") + 1));
  };
  Symptom symptom = unless_survived(read(errors.text), errors.time);
  if (symptom.kind != Symptom::Kind::kNone || !errors.text.empty()) return symptom;
  // Wrapper scripts often have 2>&1.
  symptom = unless_survived(read(prints.text), prints.time);
  return symptom.kind == Symptom::Kind::kNone ? Symptom() : symptom;
}

}  // namespace dlrun
