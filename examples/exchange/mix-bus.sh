#!/usr/bin/env bash
# An audio mix bus across two domains, which stand for two hosts. Each has a tone and gets the mix
# of both. Then one source is killed, and the mix carries on with the other.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
read -ra sink <<<"${SINK:-audioconvert ! autoaudiosink}"

domains=("$(new_domain studio)" "$(new_domain gallery)")
tones=(440 660)
mix=$(new_id)
# On two real hosts, this is rank 0's address, and both ranks take --token-file.
rendezvous=${RENDEZVOUS:-127.0.0.1:7450}

for rank in 0 1; do
    tone=$(new_id)
    gst-launch-1.0 -q audiotestsrc is-live=true freq="${tones[rank]}" volume=0.25 samplesperbuffer=480 \
        ! audio/x-raw,rate=48000,channels=1 ! mxlsink domain="${domains[rank]}" flow-id="$tone" &
    sources[rank]=$!
    grainline exchange all-reduce --domain "${domains[rank]}" --rank "$rank" --ranks 2 --rendezvous "$rendezvous" \
        --latency "${latency_ms}ms" --input "$tone" --output "$mix" --label "Mix bus" &
done
play "${domains[1]}" "$mix" $((2 * latency_ms)) "${sink[@]}"

pause "The gallery hears 440 Hz from the studio, and its own 660 Hz."
kill -KILL "${sources[0]}"
pause "The studio's source is dead. The gallery still hears 660 Hz."
