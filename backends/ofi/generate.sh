#!/bin/sh
# Regenerates src/sys/generated.rs. Needs bindgen and the libfabric 1.17 headers
# (on Debian 12: apt-get install bindgen libfabric-dev).
set -eu
cd "$(dirname "$0")"

# bindgen types a macro by its value. The sed lines give each the type of the field it goes in.
bindgen bindings.h --no-layout-tests --no-doc-comments --ignore-functions \
    --with-derive-default --no-derive-debug --no-prepend-enum-name --size_t-is-usize \
    --ctypes-prefix ::std::ffi --allowlist-var 'FI_.*' \
    --allowlist-type 'fi_(info|ops_(cm|msg|rma)|eq_cm_entry|cq_data_entry)|fid_(fabric|nic)' |
    sed -E \
        -e '/^pub const FI_(MR_|[A-Z]+_VERSION)/b' \
        -e '/^pub const FI_EVENT:/!s/^(pub const FI_(E[A-Z0-9_]*|SUCCESS)): (u32|_bindgen_ty_1) /\1: i32 /' \
        -e 's/^(pub const FI_[A-Z0-9_]*): u32 /\1: u64 /' |
    rustfmt --edition 2024 >src/sys/generated.rs
