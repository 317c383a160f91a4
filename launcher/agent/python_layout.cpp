#include "agent/python_layout.hpp"

#include "base/format.hpp"

namespace dlrun {
namespace {

// Py_Version came with 3.11. The versions before it are known by a function that each added.
int find_minor_version(const ProcessImage& image) {
  if (const Address version = image.find_symbol("Py_Version"))
    return static_cast<int>(image.read(version) >> 16U & 0xffU);
  if (image.find_symbol("Py_NewRef") != 0) return 10;
  if (image.find_symbol("PyFrame_GetBack") != 0) return 9;
  return image.find_symbol("PyConfig_Read") != 0 ? 8 : 7;
}

PythonLayout layout_until_3_10(int minor) {
  return {.minor = minor,
          .runtime_interpreters = 32,
          .interpreter_threads = 8,
          .thread_frame = 24,
          .frame_previous = 24,
          .frame_code = 32,
          .frame_instruction = minor == 10 ? 96U : 104U,
          .code_file = 104,
          .code_name = 112,
          .code_first_line = 40,
          .code_line_table = 120};
}

constexpr PythonLayout kLayout311{.minor = 11,
                                  .runtime_interpreters = 40,
                                  .interpreter_threads = 16,
                                  .thread_frame = 56,
                                  .c_frame_frame = 8,
                                  .frame_previous = 48,
                                  .frame_code = 32,
                                  .frame_instruction = 56,
                                  .code_file = 112,
                                  .code_name = 120,
                                  .code_first_line = 72,
                                  .code_line_table = 136,
                                  .code_instructions = 184};

constexpr PythonLayout kLayout312{.minor = 12,
                                  .runtime_interpreters = 40,
                                  .interpreter_threads = 72,
                                  .thread_frame = 56,
                                  .c_frame_frame = 0,
                                  .frame_previous = 8,
                                  .frame_code = 0,
                                  .frame_instruction = 56,
                                  .frame_owner = 70,
                                  .code_file = 112,
                                  .code_name = 120,
                                  .code_first_line = 68,
                                  .code_line_table = 136,
                                  .code_instructions = 192,
                                  .string_ascii_data = 40,
                                  .string_other_data = 56};

// _PyRuntime now begins with _Py_DebugOffsets, a table of words whose order is fixed within a minor version.
PythonLayout published_layout(const ProcessImage& image, Address runtime, int minor) {
  const auto word = [&](unsigned in_3_13, unsigned in_3_14) {
    return image.read(runtime + sizeof(Address) * (minor == 13 ? in_3_13 : in_3_14));
  };
  const bool is_free_threaded = word(2, 2) != 0;
  return {.minor = minor,
          .runtime_interpreters = word(5, 5),
          .interpreter_next = word(8, 8),
          .interpreter_threads = word(9, 9),
          .thread_next = word(21, 24),
          .thread_frame = word(23, 26),
          .frame_previous = word(29, 32),
          .frame_code = word(30, 33),
          .frame_instruction = word(31, 34),
          .frame_owner = word(33, 36),
          .code_file = word(35, 40),
          .code_name = word(36, 41),
          .code_first_line = word(39, 44),
          .code_line_table = word(38, 43),
          .code_instructions = word(43, 48),
          .object_type = word(45, 51),
          .bytes_size = word(65, 75),
          .bytes_data = word(66, 76),
          .string_length = word(69, 79),
          .string_state = word(68, 78),
          .string_kind_bit = is_free_threaded && minor >= 14 ? 8U : 2U,
          .string_ascii_data = word(70, 80),
          .string_other_data = word(70, 80) + 16};
}

}  // namespace

Result<PythonLayout> find_python_layout(const ProcessImage& image, Address runtime) {
  const int minor = find_minor_version(image);
  if (minor < 8 || minor > 14) return Error{format("dlrun cannot read the stacks of Python 3.{}", minor)};
  if (minor <= 10) return layout_until_3_10(minor);
  if (minor <= 12) return minor == 11 ? kLayout311 : kLayout312;
  return published_layout(image, runtime, minor);
}

}  // namespace dlrun
