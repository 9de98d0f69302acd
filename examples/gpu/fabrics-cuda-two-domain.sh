#!/usr/bin/env bash
# Rehearses two hosts on one machine: a flow on SRC_GPU crosses libfabric into another domain on DST_GPU.
#
#   PROVIDER   tcp, shm, verbs or efa                                  (default: tcp)
#   HMEM       require, prefer or off; require proves a direct path    (default: prefer)
#   ADDRESS    a local address on the adapter to use, for verbs        (default: 127.0.0.1)
#
# See common.sh for more.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

link=(--provider "${PROVIDER:-tcp}" --hmem "${HMEM:-prefer}")
(umask 077 && head -c 24 /dev/urandom | base64 >"$work/token")
link+=(--token-file "$work/token")

start_writer "$domains/source" "${SRC_GPU:-0}"
start server serve --domain "$domains/source" --listen "${ADDRESS:-127.0.0.1}:0" "${link[@]}"
await server
server=$(sed -n '1s|.*//||p' "$work/server")

mkdir "$domains/destination"
start puller pull "$server" "$flow" --domain "$domains/destination" --payload "$PAYLOAD" \
    --device "${DST_GPU:-0}" "${link[@]}"
read_frames "$domains/destination"
check_frames
