# shellcheck shell=bash
# Steps that run side by side, each with its output held back until it has ended.
logs=$(mktemp -d)
declare -A running=()

# start STEP: begins the function of that name.
start() {
    set -m  # A process group of its own, so that it can be stopped whole.
    (
        set +m
        began=$SECONDS
        "$1"
        echo "--- $1 passed in $((SECONDS - began)) s"
    ) >"$logs/$1" 2>&1 </dev/null &
    set +m
    running[$1]=$!
}

# finish STEP...: waits for them all and shows their output. Fails if any of them did.
finish() {
    local step failed=()
    for step; do
        wait "${running[$step]}" || failed+=("$step")
        unset "running[$step]"
        echo "=== $step"
        cat "$logs/$step"
    done
    ((${#failed[@]} == 0)) || { echo "FAILED: ${failed[*]}" >&2 && return 1; }
}

# A step that was never waited for has not passed.
stop_the_rest() {
    local status=$? step
    for step in "${!running[@]}"; do
        kill -- "-${running[$step]}" 2>/dev/null || true
        echo "Not finished: $step" >&2
        ((status)) || status=1
    done
    rm -rf "$logs"
    exit "$status"
}
trap stop_the_rest EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
