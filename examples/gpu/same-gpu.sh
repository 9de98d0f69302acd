#!/usr/bin/env bash
# A writer and a reader share a flow in one GPU's memory. GPU chooses it; see common.sh for more.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

start_writer "$domains/studio" "${GPU:-0}"
read_frames "$domains/studio"
check_frames
