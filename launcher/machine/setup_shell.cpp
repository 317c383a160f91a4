#include "machine/setup_shell.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

// What `conda init` and a login would have defined. No start-up file of the user's runs: it might return early, start
// another shell, or activate another Python. Each tool is looked for when it is called, since an earlier command may
// have installed it, or loaded it as a module. $__dlrun_home is empty in a container.
constexpr const char* kTools = R"sh(
__dlrun_has() { [ "$(command -v "$1")" = "$1" ]; }
# dash minds set -e in a sourced file, whatever follows the command.
__dlrun_try() { case $- in *e*) set +e; "$@" || :; set -e ;; *) "$@" || : ;; esac; }
__dlrun_named() {
  for __dlrun_rc in .bashrc .bash_profile .profile .zshrc .tcshrc .cshrc .config/fish/config.fish; do
    [ -z "$__dlrun_home" ] || sed -n "/^ *#/!s|$1|\1|p" "$__dlrun_home/$__dlrun_rc" 2>/dev/null || :
  done
}
__dlrun_places() {
  (unset -f "$1"; command -v "$1") || :
  if [ -n "$__dlrun_home" ]; then
    printf '%s\n' "${CONDA_EXE:+${CONDA_EXE%/*}/$1}" "${MAMBA_EXE:+${MAMBA_EXE%/*}/$1}"
    __dlrun_named "^[^/]*\(/[^'\" ]*/$1\)['\" ].*"
    __dlrun_named "^[^/]*\(/[^'\" ]*\)/etc/profile.d/conda.*" | sed "s|\$|/bin/$1|"
  fi
  for __dlrun_top in ${__dlrun_home:+"$__dlrun_home"} /opt /usr/local; do
    for __dlrun_root in miniforge3 miniconda3 anaconda3 mambaforge miniconda conda .local; do
      printf '%s\n' "$__dlrun_top/$__dlrun_root/bin/$1"
    done
  done
  [ -z "$__dlrun_home" ] || sed "s|/envs/[^/]*\$||; s|\$|/bin/$1|" "$__dlrun_home/.conda/environments.txt" 2>/dev/null
}
__dlrun_find() {
  __dlrun_places "$1" | while IFS= read -r __dlrun_place; do
    if [ -f "$__dlrun_place" ] && [ -x "$__dlrun_place" ]; then printf '%s\n' "$__dlrun_place"; fi
  done | { IFS= read -r __dlrun_place && printf %s "$__dlrun_place"; }
}
__dlrun_conda() {
  __dlrun_name=$1
  shift
  case $__dlrun_name:${1-} in mamba:*activate) [ -z "$(__dlrun_find conda)" ] || __dlrun_name=conda ;; esac
  __dlrun_exe=$(__dlrun_find "$__dlrun_name") || :
  if [ -z "$__dlrun_exe" ]; then
    echo "$__dlrun_name: command not found, neither on PATH nor where it is usually installed$__dlrun_where" >&2
    return 127
  fi
  if [ "$__dlrun_name" != conda ] && [ -z "${MAMBA_ROOT_PREFIX-}" ] && [ -n "$__dlrun_home" ]; then
    __dlrun_root=$(__dlrun_named ".*MAMBA_ROOT_PREFIX[= ]['\"]\(/[^'\"]*\).*" | sed 1q)
    [ -z "$__dlrun_root" ] || export MAMBA_ROOT_PREFIX="$__dlrun_root"
  fi
  case $__dlrun_name:${1-} in
    conda:activate | conda:deactivate) __dlrun_code=$("$__dlrun_exe" shell.posix "$@") || return ;;
    *:activate | *:deactivate) __dlrun_code=$("$__dlrun_exe" shell "$@" --shell posix) || return ;;
    *) "$__dlrun_exe" "$@"; return ;;
  esac
  __dlrun_try eval "$__dlrun_code"
  # conda takes the place of its last environment, which may be behind the user's venv.
  case $1:$PATH in
    deactivate:* | activate:"${CONDA_PREFIX-}"/bin:*) ;;
    *) PATH=$CONDA_PREFIX/bin:$PATH ;;
  esac
}
__dlrun_has conda || conda() { __dlrun_conda conda "$@"; }
__dlrun_has mamba || mamba() { __dlrun_conda mamba "$@"; }
__dlrun_has micromamba || micromamba() { __dlrun_conda micromamba "$@"; }

# The profile may add variables, and folders at the end of PATH, but changes nothing else.
__dlrun_profile() {
  __dlrun_code=$([ -z "${BASH_VERSION-}" ] || set -o posix; export -p; echo "umask $(umask)")
  __dlrun_before=$PATH
  __dlrun_try . "$1" >/dev/null 2>&1
  __dlrun_rest=$PATH:
  eval "$__dlrun_code" 2>/dev/null
  PATH=$__dlrun_before
  cd "$PWD"
  while [ -n "$__dlrun_rest" ]; do
    case :$PATH: in *:"${__dlrun_rest%%:*}":*) ;; *) PATH=$PATH:${__dlrun_rest%%:*} ;; esac
    __dlrun_rest=${__dlrun_rest#*:}
  done
}
__dlrun_modules() {
  unset -f module ml
  for __dlrun_file in "${MODULESHOME:+$MODULESHOME/init/${BASH_VERSION:+ba}sh}" /etc/profile; do
    __dlrun_has module || [ ! -r "$__dlrun_file" ] || __dlrun_profile "$__dlrun_file" || :
  done
  __dlrun_has module || { echo "module: command not found, and /etc/profile does not define it$__dlrun_where" >&2; return 127; }
}
# These have come from a machine with another module system.
if [ -n "${MODULESHOME-}" ] && [ ! -d "$MODULESHOME" ]; then
  unset -f module ml
  unset MODULESHOME MODULEPATH MODULEPATH_ROOT MODULES_CMD LMOD_CMD LMOD_DIR LOADEDMODULES _LMFILES_
fi
if ! __dlrun_has module; then
  module() { __dlrun_modules && module "$@"; }
  ml() { __dlrun_modules && ml "$@"; }
fi

if [ -z "${BASH_VERSION-}" ]; then
  source() { if [ -f "./$1" ]; then . "./$1"; else . "$1"; fi; }
fi
)sh";

// In bash, only the user's own lines must succeed, since activation scripts are not written for set -e. So must an
// activation in a file that they source, or the job would run in the wrong environment.
constexpr const char* kControl = R"sh(
__dlrun_at() { echo "$@" >|"$__dlrun_position"; }
__dlrun_end() {
  [ "$1" != 0 ] || [ -s "$__dlrun_state" ] || eval "$__dlrun_last_command" >|"$__dlrun_state"
  exit "$1"
}
__dlrun_fail() {
  [ "$3" != "$__dlrun_depth" ] || { __dlrun_at "$__dlrun_step" "$2"; exit "$1"; }
  __dlrun_line=$(sed -n "$2s/^[[:blank:]]*//p" "$4" 2>/dev/null)
  case $(sed -n "$2,+1p" "$4" 2>/dev/null) in *'2>'* | *'&>'* | *'$?'*) return ;; esac # The file expects it.
  case $__dlrun_line in
    conda\ activate* | mamba\ activate* | micromamba\ activate* | module\ load* | module\ add* | ml\ * | \
    source\ */activate* | .\ */activate* | source\ activate* | .\ activate*)
      echo "$4: line $2 has failed: $__dlrun_line" >&2
      exit "$1" ;;
  esac
}
__dlrun_check() { [ "$1" = 0 ] || exit "$1"; }
trap '__dlrun_end $?' EXIT
if [ -n "${BASH_VERSION-}" ]; then
  __dlrun_depth=${#BASH_SOURCE[@]}
  trap '__dlrun_fail $? "$LINENO" "${#BASH_SOURCE[@]}" "${BASH_SOURCE[0]-}"' ERR
else
  set -e
fi
)sh";

constexpr std::string_view kPrefix = "__dlrun_";

}  // namespace

// Every text travels in a variable, so it needs no quoting, and ps does not show it. The script is one line, so that
// the shell's messages count the lines of each command.
Command setup_command(const JobSpec& job, Command start, const SetupChannels& channels) {
  std::string script;
  const auto pass = [&](const std::string& name, std::string text) {
    start.environment[format("{}text_{}", kPrefix, name)] = std::move(text);
    script += format("{0}{1}=${0}text_{1}; unset {0}text_{1}; ", kPrefix, name);
  };
  pass("home", job.container.image.empty() ? lookup(start.environment, "HOME").value_or("") : "");
  pass("where", job.container.image.empty() ? "" : " in the container");
  pass("last_command", channels.last_command);
  pass("state", channels.state_file);
  pass("position", channels.position_file);
  pass("prelude", format("{}{}", kTools, kControl));
  for (std::size_t step = 0; step < job.setup.size(); ++step)
    pass(std::to_string(step), job.setup[step] + "\n\n__dlrun_check $?");
  script += R"(eval "$__dlrun_prelude"; )";
  for (std::size_t step = 0; step < job.setup.size(); ++step)
    script += format(R"(__dlrun_step={0}; __dlrun_at {0}; eval "$__dlrun_{0}"; )", step);
  script += "(__dlrun_end 0)";  // The commands may have a trap of their own.

  const auto bash = find_executable("bash", {{"PATH", "/bin:/usr/bin:/usr/local/bin"}});
  start.path = bash.value_or("/bin/sh");
  start.arguments = {bash ? "bash" : "sh", "-c", script, "--setup"};
  // Below sshd, even bash -c reads ~/.bashrc.
  if (bash) start.arguments.insert(start.arguments.begin() + 1, "--norc");
  return start;
}

SetupPosition read_setup_position(const JobSpec& job, std::string_view position_file) {
  auto words = split_words(position_file);
  words.resize(2);
  const int last = static_cast<int>(job.setup.size()) - 1;
  const int step = parse_in_range(words[0], 0, last).value_or(0);
  const auto lines = split(job.setup[step], '\n');
  const auto line = parse_in_range(words[1], 1, static_cast<int>(lines.size()));
  return {std::string(trim(line ? lines[*line - 1] : job.setup[step])), step == last};
}

Environment variables_after_setup(const JobSpec& job, const Environment& before, Environment after) {
  std::erase_if(after, [](const auto& variable) { return variable.first.find(kPrefix) != std::string::npos; });
  // Any shell changes these, and some drop the names that they cannot have.
  for (const char* name : {"_", "SHLVL", "PWD", "OLDPWD"}) {
    after.erase(name);
    if (before.contains(name)) after[name] = before.at(name);
  }
  for (const auto& [name, value] : before) {
    if (!is_shell_name(name) && !name.starts_with("BASH_FUNC_")) after.emplace(name, value);
  }
  for (const auto& [name, value] : job.overrides) after[name] = value;
  return after;
}

}  // namespace dlrun
