#!/usr/bin/env bash
# A reader on DST_GPU maps a flow that lives on SRC_GPU, which needs peer access between the two
# (`nvidia-smi topo -p2p r` shows it). See common.sh for more variables.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

start_writer "$domains/studio" "${SRC_GPU:-0}"
read_frames "$domains/studio" --device "${DST_GPU:-1}"
check_frames
