#!/usr/bin/env bash
# A picture is scattered in three bands, each rank's band goes through a filter of its own, and the
# bands are gathered again. PICTURE sets the size.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
read -ra sink <<<"${SINK:-videoconvert ! autovideosink}"

domain=$(new_domain studio)
filters=(saturation=0 hue=1 brightness=0.3)
camera=$(new_id)
result=$(new_id)

gst-launch-1.0 -q videotestsrc is-live=true pattern=smpte100 \
    ! "video/x-raw,format=v210,${PICTURE:-width=960,height=540},framerate=25/1" \
    ! mxlsink domain="$domain" flow-id="$camera" &

for rank in 0 1 2; do
    band=$(new_id)
    filtered=$(new_id)
    input=() output=()
    [ "$rank" != 0 ] || input=(--input "$camera") output=(--output "$result" --label Filtered)
    place=(--domain "$domain" --rank "$rank" --ranks 3)

    grainline exchange scatter "${place[@]}" --name split --latency "${latency_ms}ms" "${input[@]}" --output "$band" &
    # A buffer keeps its timestamp, so a filtered band has the index of its picture.
    gst-launch-1.0 -q mxlsrc domain="$domain" flow-id="$band" ! videoconvert ! videobalance "${filters[rank]}" \
        ! videoconvert ! mxlsink domain="$domain" flow-id="$filtered" sync=false &
    grainline exchange gather "${place[@]}" --name join --latency "$((2 * latency_ms))ms" --input "$filtered" "${output[@]}" &
done
play "$domain" "$result" $((4 * latency_ms)) "${sink[@]}"

pause "The top band is grey, the middle one has its hues turned round, and the bottom one is brighter."
