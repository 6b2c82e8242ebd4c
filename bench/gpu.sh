#!/usr/bin/env bash
# Runs every check that needs a GPU, in order of priority, in under ten minutes. A failed step does not stop the others.
#
#   bench/gpu.sh [--emulator] [LOG_DIRECTORY]
#
# It needs only this checkout, its dependencies, CuPy, pytest and pytest-benchmark. With FASTRKR_DATA it uses real faces.
# --emulator is a dry run of the same commands, on small inputs, without a GPU.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1 PYTHONPATH=$PWD
total_timeout=570  # seconds
timeout_factor=1
check_command=(python -m fastrkr check --device cuda)
log_directory=${1:-build/gpu}
if [ "${1:-}" = --emulator ]; then
  timeout_factor=5
  check_command+=(--quick)
  log_directory=${2:-build/emulator}
  export PYTHONPATH=$PWD/tests/emulator/site:$PYTHONPATH PATH=$PWD/tests/emulator/site:$PATH
  export CUPY_CACHE_DIR=$log_directory  # keeps the emulator's check result out of the cache for real GPUs
fi
mkdir -p "$log_directory"
summary=()
exit_status=0

# run_step NAME TIMEOUT_SECONDS COMMAND...
run_step() {
  local name=$1 step_timeout=$(($2 * timeout_factor)) remaining_seconds=$((total_timeout * timeout_factor - SECONDS))
  local start_time=$SECONDS log_file=$log_directory/$1.log outcome=passed
  shift 2
  echo "== $name: $*"
  if ((remaining_seconds < 10)); then
    outcome="skipped, after the total timeout"
  else
    # On SIGINT, pytest still prints the failures and the measurements that it has.
    timeout --signal INT --kill-after 5 $((step_timeout < remaining_seconds ? step_timeout : remaining_seconds)) \
      "$@" >"$log_file" 2>&1
    case $? in
      0) ;;
      124 | 137) outcome="timed out" ;;
      *) outcome=FAILED ;;
    esac
    tail -n "$([ "$name" = check ] || [ "$name" = speed ] && echo 45 || echo 8)" "$log_file"
  fi
  [ "$outcome" = passed ] || exit_status=1
  summary+=("$name: $outcome, $((SECONDS - start_time)) s")
}

# run_sanitizer TOOL TIMEOUT_SECONDS. `check --quick` launches every kernel.
run_sanitizer() {
  run_step "$1" "$2" compute-sanitizer --tool "$1" --error-exitcode 1 python -m fastrkr check --quick --device cuda
}

# The tests with the parameter "cuda", as in test_warp[cuda] or test_warp[uint8-cuda], and those of CUDA tensors.
gpu_tests="[cuda or -cuda or cuda_tensors"

run_step check 170 "${check_command[@]}"
run_step tests 150 python -m pytest -q --require-gpu -m "" -k "$gpu_tests"
run_step speed 130 python -m bench.speed --all bench/test_gpu.py bench/test_operators.py
run_sanitizer memcheck 80
run_step main-job 40 python -m bench.main_job --device cuda
run_sanitizer racecheck 100
run_sanitizer synccheck 60

printf '%s\n' "== Logs are in $log_directory" "${summary[@]}"
exit $exit_status
