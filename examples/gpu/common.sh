# shellcheck shell=bash
# What the GPU examples share. These variables change them:
#
#   GRAINLINE   the command                  (default: from PATH, else this checkout's build)
#   PAYLOAD     cuda, cuda-vmm, cuda-linear  (default: cuda)
#   WIDTH, HEIGHT, RATE                      (default: 1920, 1080, 50)
#   FRAMES      how many to read and check   (default: 100)
#   HISTORY     the length of each ring      (default: 1s)
set -euo pipefail

: "${PAYLOAD:=cuda}" "${WIDTH:=1920}" "${HEIGHT:=1080}" "${RATE:=50}" "${FRAMES:=100}" "${HISTORY:=1s}"
: "${GRAINLINE:=$(command -v grainline || echo "$(dirname "$0")/../../target/release/grainline")}"
command -v "$GRAINLINE" >/dev/null || {
    echo "grainline is not installed: run scripts/install, or name it in GRAINLINE" >&2
    exit 1
}

flow=6b0c8a52-3d1e-4f7a-9c25-8e4d7a1f0b63
clip_frames=7
blocks_per_line=$(((WIDTH + 47) / 48))
frame_size=$((blocks_per_line * 128 * HEIGHT))
work=$(mktemp -d)
domains=$(mktemp -d /dev/shm/grainline-example.XXXXXX)
started=()

finish() {
    if [ ${#started[@]} -gt 0 ]; then kill "${started[@]}" 2>/dev/null || true; fi
    wait
    rm -rf "$work" "$domains"
}
trap finish EXIT

# start NAME ARGUMENTS... runs grainline in the background, with its output in $work/NAME.
start() {
    local name=$1
    shift
    : >"$work/$name"
    "$GRAINLINE" "$@" >>"$work/$name" &
    started+=($!)
}

# await NAME waits for the first line of the process that was started last.
await() {
    until [ -s "$work/$1" ]; do
        kill -0 "${started[-1]}" 2>/dev/null || { echo "the $1 failed" >&2 && exit 1; }
        sleep 0.05
    done
}

# rate COUNT FILE gives COUNT divided by the seconds since FILE was stamped by `date +%s.%N`.
rate() {
    awk -v count="$1" -v now="$(date +%s.%N)" '{ printf "%.1f", count / (now - $1) }' "$2"
}

# start_writer DOMAIN GPU loops a clip of random frames into that GPU's memory.
start_writer() {
    mkdir "$1"
    head -c $((clip_frames * frame_size)) /dev/urandom >"$work/clip"
    start writer write --domain "$1" --id "$flow" --video "${WIDTH}x${HEIGHT}p$RATE" --json \
        --input "$work/clip" --loop --payload "$PAYLOAD" --device "$2" --history "$HISTORY"
    await writer
    writer=${started[-1]}
    date +%s.%N >"$work/writing"
}

# read_frames DOMAIN [OPTION...] reads consecutive frames, and prints both ends' rates.
read_frames() {
    local domain=$1 written
    shift
    "$GRAINLINE" read --domain "$domain" "$flow" --count "$FRAMES" --strict --timeout 60s --output - "$@" | {
        dd bs="$frame_size" count=1 iflag=fullblock status=none
        date +%s.%N >"$work/reading"
        cat
        rate $((FRAMES - 1)) "$work/reading" >"$work/read_rate"
    } >"$work/received"
    kill "$writer"
    date +%s.%N >"$work/stopped"
    wait "$writer"
    written=$(sed -n 's/.*"written": *\([0-9]*\).*/\1/p' "$work/writer")
    cat "$work/writing" "$work/stopped" | xargs |
        awk -v count="$written" '{ printf "source:      %.1f grains a second\n", count / ($2 - $1) }'
    echo "destination: $(cat "$work/read_rate") grains a second"
}

# Fails unless what was read is the clip's frames in order, starting from any of them.
check_frames() {
    local first frame
    same() { cmp --silent --bytes "$frame_size" "$work/clip" "$work/received" $(($1 * frame_size)) $(($2 * frame_size)); }
    for ((first = 0; first < clip_frames; first++)); do
        if same "$first" 0; then break; fi
    done
    for ((frame = 0; frame < FRAMES; frame++)); do
        same $(((first + frame) % clip_frames)) "$frame" || { echo "frame $frame is wrong" >&2 && exit 1; }
    done
    echo "$FRAMES consecutive frames are byte-identical"
}
