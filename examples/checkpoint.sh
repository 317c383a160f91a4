#!/bin/sh
# A run that saves checkpoints, saves once more when it is told to stop, and resumes where it was.
#
#   dlrun --simulate -N2 -g2 --output-dir run-sh --keep-last 2 ./checkpoint.sh 5000
#
# Press Ctrl-C and run it again.
set -eu
: "${DLRUN_OUTPUT_DIR:?start this with dlrun --output-dir}"
trap '' INT TERM # The commands below inherit this, so no save is cut short.

steps=${1:-100} step=0 weight=$((RANK + 1)) stop=no
tell() { [ "$DLRUN_IS_WRITER" = 0 ] || echo "$*"; }

echo "steps=$steps" | dlrun-out publish config.txt --writer
[ -z "${DLRUN_RESUME_FROM:-}" ] || read -r step weight <"$DLRUN_RESUME_FROM/rank$RANK"
tell "starting from step $step"

while [ "$stop" = no ] && [ "$step" -lt "$steps" ]; do
  step=$((step + 1))
  weight=$(((weight * 31 + step) % 1000003)) # The training would go here.

  # The ranks learn of a stop at different steps, so the writer decides for all.
  if dlrun-out stop-requested; then stop=yes; fi
  stop=$(echo "$stop" | dlrun-out broadcast stop)
  if [ "$stop" = yes ] || [ $((step % 10)) = 0 ] || [ "$step" = "$steps" ]; then
    # shellcheck disable=SC2016 # The inner shell has the variable.
    dlrun-out checkpoint "$step" -- sh -c 'echo "$1" >"$DLRUN_CHECKPOINT_DIR/rank$RANK"' save "$step $weight"
    tell "saved step $step"
  fi
done
echo "rank $RANK: step $step, weight $weight"
