# shellcheck shell=bash
# What the three examples share. They need grainline on PATH, and the plugin on GST_PLUGIN_PATH.
#
#   SINK        where the result is played (autovideosink or autoaudiosink)
#   PAUSE       the seconds that each stage runs, unless Enter is pressed sooner (10)
#   LATENCY_MS  how late a source may be (60)

set -euo pipefail

latency_ms=${LATENCY_MS:-60}
work=$(mktemp -d /dev/shm/grainline-example.XXXXXX)

finish() {
    local job
    for job in $(jobs -pr); do
        kill "$job" 2>/dev/null || true
    done
    wait
    rm -rf "$work"
}
trap finish EXIT
trap 'exit 130' INT TERM

new_id() {
    cat /proc/sys/kernel/random/uuid
}

# Makes a domain whose rings outlast the waits, and prints its path.
new_domain() {
    mkdir "$work/$1"
    echo "{\"urn:x-mxl:option:history_duration/v1.0\": $((latency_ms * 8))000000}" >"$work/$1/options.json"
    echo "$work/$1"
}

# play DOMAIN FLOW DELAY_MS ELEMENT...
play() {
    gst-launch-1.0 -q mxlsrc domain="$1" flow-id="$2" latency="${3}000000" ! queue ! "${@:4}" &
}

pause() {
    echo "$1"
    # A status of 1 means that there is no terminal to wait on.
    read -r -t "${PAUSE:-10}" || [ $? -gt 1 ] || sleep "${PAUSE:-10}"
}
