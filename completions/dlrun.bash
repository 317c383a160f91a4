# shellcheck shell=bash
# Completes dlrun, dlrun-out and dlrun-ctl. It takes their options and commands from their --help, and does not need the
# bash-completion package.

# Sets `words`, up to the cursor. Bash has split them at = and : too.
_dlrun_read_words() {
  local line=${COMP_LINE:0:COMP_POINT} piece
  words=()
  for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if [[ ${#words[@]} == 0 || $line == [[:space:]]* ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    words[${#words[@]} - 1]+=${line:0:${#piece}}
    line=${line:${#piece}}
  done
}

# Offers those of its arguments that begin with `current`.
_dlrun_offer() {
  local choice
  for choice; do
    if [[ $choice == "$current"* ]]; then COMPREPLY+=("$choice"); fi
  done
}

# $1 is a value's name in the help: FILE, or a choice such as RANK|none.
_dlrun_offer_value() {
  local choice choices
  case $1 in
    FILE | PATH) compopt -o default ;;
    DIR) compopt -o dirnames ;;
    *:*) ;;
    'NAME[=VALUE]') mapfile -t COMPREPLY < <(compgen -e -- "$current") ;;
    *)
      IFS='|' read -ra choices <<<"${1//[^[:alnum:]|]/}"
      for choice in "${choices[@]}"; do
        if [[ $choice =~ ^[a-z0-9]+$ ]]; then _dlrun_offer "$choice"; fi
      done
      ;;
  esac
}

_dlrun_offer_program() {
  compopt -o filenames -o default
  if [[ -n $current && $current != */* ]]; then mapfile -t COMPREPLY < <(compgen -c -f -- "$current"); fi
}

_dlrun() {
  local current=$2 words line usage name value word index pending=0 own=() peers=()
  local -A values=()
  COMPREPLY=()
  _dlrun_read_words
  while IFS= read -r line; do
    [[ $line =~ ^\ \ (-[^\ ,[]+(,\ -[^\ ,[]+)*)\ ?(.*) ]] || continue
    usage=${BASH_REMATCH[3]}
    [[ $usage != \ * ]] || usage="  "
    for name in ${BASH_REMATCH[1]//,/}; do
      values[$name]=${usage%%  *}
      if [[ $usage == *"  "* ]]; then own+=("$name"); else peers+=("$name"); fi
    done
  done < <("${1/#\~\//$HOME/}" --help=all 2>/dev/null)

  for ((index = 1; index < ${#words[@]} - 1; index++)); do
    word=${words[index]//_/-}
    if ((pending > 0)); then
      pending=$((pending - 1))
      if [[ $word == *=* ]]; then pending=0; fi
      [[ $value != MODULE ]] || break
    elif [[ $word == -- ]] && ((index == ${#words[@]} - 2)); then
      _dlrun_offer_program
      return
    elif [[ $word == -- || $word != -* ]]; then
      break
    else
      value=${values[$word]-${values[-$word]-}}
      case $value in
        '' | '['*) ;;
        'NAME VALUE') pending=2 ;;
        *) pending=1 ;;
      esac
    fi
  done

  word=${words[${#words[@]} - 1]}
  if ((index < ${#words[@]} - 1)); then
    compopt -o default # The program's own arguments.
  elif ((pending > 0)); then
    _dlrun_offer_value "$value"
  elif [[ $word == -*=* ]]; then
    name=${word%%=*}
    _dlrun_offer_value "${values[${name//_/-}]-}"
  elif [[ $word == --*_* ]]; then
    own=("${own[@]//-/_}" "${peers[@]//-/_}") # torchrun's spelling.
    _dlrun_offer "${own[@]/#__/--}"
  elif [[ $word == -* ]]; then
    _dlrun_offer "${own[@]}"
    ((${#COMPREPLY[@]} > 0)) || _dlrun_offer "${peers[@]}"
  else
    _dlrun_offer_program
  fi
}

_dlrun_tool() {
  local current=$2 program=${1/#\~\//$HOME/} words line usage="" command="" operands=0 index word commands=() options=()
  COMPREPLY=()
  _dlrun_read_words
  for ((index = 1; index < ${#words[@]} - 1; index++)); do
    word=${words[index]}
    if [[ $word == -- ]]; then
      if ((index == ${#words[@]} - 2)); then _dlrun_offer_program; else compopt -o default; fi
      return
    elif [[ $word != -* && -z $command ]]; then
      command=$word
    elif [[ $word != -* ]]; then
      operands=$((operands + 1))
    fi
  done
  while IFS= read -r line; do
    if [[ $line =~ ^\ \ (-h,\ )?(--[a-z]+) ]]; then
      options+=("${BASH_REMATCH[2]}")
    elif [[ $line =~ ^\ \ ([a-z-]+)(.*) && $line != "  dlrun"* ]]; then
      commands+=("${BASH_REMATCH[1]}")
      if [[ ${BASH_REMATCH[1]} == "$command" ]]; then usage=${BASH_REMATCH[2]}; fi
    fi
  done < <("$program" --help 2>/dev/null)

  if [[ $usage == *"[${words[index - 1]} "* || ${words[index]} == -*=* ]]; then
    return # An option's value.
  elif [[ $current == -* ]]; then
    while [[ $usage =~ (--[a-z-]+)(.*) ]]; do
      options+=("${BASH_REMATCH[1]}")
      usage=${BASH_REMATCH[2]}
    done
    _dlrun_offer "${options[@]}"
  elif [[ -z $command ]]; then
    _dlrun_offer "${commands[@]}"
  elif [[ $operands == 0 && $usage =~ ^\ ([A-Z0-9]+\|[A-Z0-9|]+) ]]; then
    IFS='|' read -ra options <<<"${BASH_REMATCH[1]}"
    _dlrun_offer "${options[@]}"
  elif [[ $usage == *'[JOB]'* ]]; then
    while read -r word _; do
      [[ $word == JOB ]] || _dlrun_offer "$word"
    done < <("$program" list --here 2>/dev/null)
  elif [[ $usage == ' DIR'* ]]; then
    compopt -o dirnames
  fi
}

complete -F _dlrun dlrun
complete -F _dlrun_tool dlrun-out dlrun-ctl
