#!/usr/bin/env bash
# A multiviewer: four ranks each read one camera, and rank 0 gathers them in a grid. Then one rank
# is killed, and its tile goes black. It is started again, and rejoins.
# TILE sets the size of a tile.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
read -ra sink <<<"${SINK:-videoconvert ! autovideosink}"

domain=$(new_domain gallery)
patterns=(smpte red ball blue)
wall=$(new_id)

start_rank() {
    grainline exchange gather --domain "$domain" --rank "$1" --ranks 4 --columns 2 \
        --latency "${latency_ms}ms" --input "${cameras[$1]}" "${@:2}" &
    ranks[$1]=$!
}

for rank in 0 1 2 3; do
    camera=$(new_id)
    gst-launch-1.0 -q videotestsrc is-live=true pattern="${patterns[rank]}" \
        ! "video/x-raw,format=v210,${TILE:-width=480,height=270},framerate=25/1" \
        ! mxlsink domain="$domain" flow-id="$camera" &
    output=()
    [ "$rank" != 0 ] || output=(--output "$wall" --label Multiviewer)
    cameras[rank]=$camera
    start_rank "$rank" "${output[@]}"
done
play "$domain" "$wall" $((2 * latency_ms)) "${sink[@]}"

pause "Four cameras are on the wall."
kill -KILL "${ranks[1]}"
pause "Rank 1 is dead, so the red tile is black."
start_rank 1
pause "Rank 1 is back."
