#include "features/stacks/python_stack.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <filesystem>
#include "base/format.hpp"
#include "base/text.hpp"
#include "features/stacks/python_layout.hpp"

namespace dlrun {
namespace {

class Table {
 public:
  explicit Table(std::string_view bytes) : rest_(bytes) {}

  bool has_more() const { return !rest_.empty(); }

  std::uint8_t take() {
    if (rest_.empty()) return 0;
    const auto byte = static_cast<std::uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return byte;
  }

  int take_signed() { return (take() ^ 128) - 128; }

  // Six bits a byte, lowest first, with the sign in the lowest of all.
  std::int64_t take_varint() {
    std::int64_t value = 0;
    for (int shift = 0; shift < 36; shift += 6) {
      const std::int64_t byte = take();
      value |= (byte & 63) << shift;
      if ((byte & 64) == 0) break;
    }
    return (value & 1) != 0 ? -(value >> 1) : value >> 1;
  }

  // Only the first byte of an entry has its top bit set.
  void skip_to_entry() {
    while (has_more() && static_cast<std::uint8_t>(rest_.front()) < 128) take();
  }

 private:
  std::string_view rest_;
};

// Until 3.9: pairs of steps, in bytes and in lines, to the start of the next line.
std::int64_t follow_starts(Table table, std::int64_t line, std::int64_t offset) {
  while (table.has_more() && (offset -= table.take()) >= 0) line += table.take_signed();
  return line;
}

// 3.10: pairs of a range's length and the step to its line.
std::int64_t follow_ranges(Table table, std::int64_t line, std::int64_t offset) {
  constexpr int kNoLine = -128;
  while (table.has_more()) {
    offset -= table.take();
    const int step = table.take_signed();
    if (step != kNoLine) line += step;
    if (offset < 0) return step == kNoLine ? 0 : line;
  }
  return 0;
}

// From 3.11: each entry begins with a byte that holds its form and the number of instructions that it covers.
std::int64_t follow_locations(Table table, std::int64_t line, std::int64_t offset) {
  enum Form { kSameLine = 10, kTwoLinesOn = 12, kNoColumns = 13, kLong = 14, kNoLine = 15 };
  while (table.has_more()) {
    const int head = table.take();
    const int form = head >> 3 & 15;
    if (form >= kSameLine && form <= kTwoLinesOn) line += form - kSameLine;
    if (form == kNoColumns || form == kLong) line += table.take_varint();
    offset -= std::int64_t{2} * ((head & 7) + 1);
    if (offset < 0) return form == kNoLine ? 0 : line;
    table.skip_to_entry();
  }
  return 0;
}

}  // namespace

int find_python_line(int minor, std::string_view table, int first_line, std::int64_t offset) {
  const auto follow = minor < 10 ? follow_starts : minor == 10 ? follow_ranges : follow_locations;
  const std::int64_t line = offset < 0 ? first_line : follow(Table(table), first_line, offset);
  return line > 0 && line <= INT_MAX ? static_cast<int>(line) : 0;
}

namespace {

constexpr int kTries = 50;
constexpr std::size_t kLongestList = 10000;  // Of threads, and of frames.
constexpr std::size_t kInnerFrames = 150;    // Of a deeper stack, the middle is left out.
constexpr std::size_t kOuterFrames = 50;
constexpr std::size_t kLongestName = 512;
constexpr std::size_t kLongestLineTable = 1 << 20;

// A frame, before anything is looked up.
struct Call {
  Address code = 0;
  Address instruction = 0;
};

class Interpreter {
 public:
  Interpreter(const ProcessImage& image, Address runtime, const PythonLayout& layout)
      : image_(image), runtime_(runtime), code_type_(image.find_symbol("PyCode_Type")), layout_(layout) {}

  // Empty if there is no frame, or the chain was broken.
  std::vector<Call> list_calls() const {
    constexpr std::uint8_t kFirstInternalOwner = 3;  // Such frames only mark a call from C.
    constexpr Address kTagBits = 3;
    std::vector<Call> calls;
    Address frame = innermost_frame();
    for (std::size_t depth = 0; frame != 0 && depth < kLongestList; ++depth) {
      if (!layout_.frame_owner || image_.read<std::uint8_t>(frame + *layout_.frame_owner) < kFirstInternalOwner) {
        const Address code = image_.read(frame + layout_.frame_code) & ~kTagBits;
        if (image_.read(code + layout_.object_type) != code_type_) return {};
        calls.push_back({code, image_.read(frame + layout_.frame_instruction)});
      }
      frame = image_.read(frame + layout_.frame_previous);
    }
    if (calls.size() > kInnerFrames + kOuterFrames)
      calls.erase(calls.begin() + kInnerFrames, calls.end() - kOuterFrames);
    return calls;
  }

  std::vector<Frame> look_up(const std::vector<Call>& calls) const {
    std::vector<Frame> stack;
    for (const Call& call : calls) {
      Frame frame{read_string(image_.read(call.code + layout_.code_file)), line_of(call),
                  read_string(image_.read(call.code + layout_.code_name))};
      if (frame.function.empty()) return {};
      // From 3.13, a constructor that has run often enough gets a frame of the interpreter's own making.
      if (frame.file != "__init__") stack.push_back(std::move(frame));
    }
    return stack;
  }

 private:
  // New interpreters and threads go to the front of their lists, so the main ones are the last.
  Address last_in_list(Address head, Address next) const {
    Address last = 0;
    for (std::size_t count = 0; head != 0 && count < kLongestList; ++count)
      last = std::exchange(head, image_.read(head + next));
    return last;
  }

  Address innermost_frame() const {
    const Address main = last_in_list(image_.read(runtime_ + layout_.runtime_interpreters), layout_.interpreter_next);
    const Address thread = last_in_list(image_.read(main + layout_.interpreter_threads), layout_.thread_next);
    const Address frame = image_.read(thread + layout_.thread_frame);
    return layout_.c_frame_frame ? image_.read(frame + *layout_.c_frame_frame) : frame;
  }

  int line_of(const Call& call) const {
    const Address table = image_.read(call.code + layout_.code_line_table);
    const auto size = std::min<std::size_t>(image_.read(table + layout_.bytes_size), kLongestLineTable);
    const std::int64_t index = static_cast<std::int32_t>(call.instruction);
    const auto distance = static_cast<std::int64_t>(call.instruction - call.code - layout_.code_instructions);
    return find_python_line(layout_.minor, image_.read_bytes(table + layout_.bytes_data, size),
                            image_.read<std::int32_t>(call.code + layout_.code_first_line),
                            layout_.minor < 10    ? index
                            : layout_.minor == 10 ? 2 * index
                                                  : distance);
  }

  std::string read_string(Address string) const {
    const auto state = image_.read<std::uint32_t>(string + layout_.string_state) >> layout_.string_kind_bit;
    const std::size_t width = state & 7U;
    const bool is_compact = (state & 8U) != 0;
    const bool is_ascii = (state & 16U) != 0;
    if (width != 1 && width != 2 && width != 4) return {};
    const Address inside = string + (is_ascii && is_compact ? layout_.string_ascii_data : layout_.string_other_data);
    const auto length = std::min<std::size_t>(image_.read(string + layout_.string_length), kLongestName);
    const std::string units = image_.read_bytes(is_compact ? inside : image_.read(inside), length * width);
    std::u32string text;
    for (std::size_t offset = 0; offset < units.size(); offset += width) {
      char32_t point = 0;
      std::memcpy(&point, &units[offset], width);
      text += point > 0x10ffff || (point >= 0xd800 && point < 0xe000) ? U'\ufffd' : point;
    }
    return std::filesystem::path(text).string();  // As UTF-8, whatever the locale.
  }

  const ProcessImage& image_;
  Address runtime_;
  Address code_type_;
  const PythonLayout& layout_;
};

Result<ProcessImage> open_image(pid_t pid) {
  auto image = ProcessImage::open(pid, "libpython3");
  if (image) return std::move(*image);
  if (image.error() == ENOENT || image.error() == ESRCH) return Error{"it is exiting"};
  return Error{format("dlrun may not read its memory ({}); is it setuid, or kernel.yama.ptrace_scope above 1?",
                      error_text(image.error()))};
}

}  // namespace

Result<bool> runs_python(pid_t pid) {
  const auto image = open_image(pid);
  if (!image) return image.error();
  return image->find_symbol("PyCode_Type") != 0;
}

// A running thread can leave a frame while it is read, so a reading counts once the next shows the same functions. One
// that never repeats is still better than none.
Result<std::vector<Frame>> read_python_stack(pid_t pid) {
  const auto image = open_image(pid);
  if (!image) return image.error();
  const Address runtime = image->find_symbol("_PyRuntime");
  const auto layout = find_python_layout(*image, runtime);
  if (!layout) return layout.error();

  const Interpreter interpreter(*image, runtime, *layout);
  std::vector<Call> last;
  for (int tries = 1; tries <= kTries; ++tries) {
    const auto calls = interpreter.list_calls();
    const bool repeats = std::equal(calls.begin(), calls.end(), last.begin(), last.end(),
                                    [](const Call& left, const Call& right) { return left.code == right.code; });
    if (!calls.empty()) last = calls;
    if (!repeats && tries < kTries) continue;
    if (auto stack = interpreter.look_up(last); !stack.empty()) return stack;
  }
  return Error{"its main thread runs no Python code"};
}

}  // namespace dlrun
