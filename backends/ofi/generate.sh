#!/bin/sh
# Regenerates src/sys/generated.rs with what the repository's Rust code uses. Run it after naming a
# new constant or calling a new function. Needs bindgen and the libfabric 1.17 headers (on Debian
# 12: apt-get install bindgen libfabric-dev).
set -eu
cd "$(dirname "$0")"

used() {
    git grep --untracked -ohP "$1" -- ':/backends/ofi/*.rs' ':/lib/fabric/*.rs' ':/bench/*.rs' ':!src/sys' |
        sort -u | paste -sd '|'
}
CONSTANTS=$(used '\bFI_[A-Z0-9_]+')
FUNCTIONS=$(used '\b(ops|cm|msg|rma|mr)\.\K[a-z_]+(?=\()')
export CONSTANTS FUNCTIONS

types='iovec|fid(_(t|fabric|domain|av|cq|eq|ep|pep|mr|nic|mem_monitor))?'
types="$types|fi_ops(_(fabric|domain|av|cq|eq|ep|cm|msg|rma|mr|mem_monitor))?"
types="$types|fi_(tx|rx|ep|domain|fabric|device|bus|pci|link|av|cq|eq|mr)_attr(__.*)?"
types="$types|fi_(info|addr_t|msg_rma|rma_iov|cq_(data|err)_entry|eq_(cm|err)_entry)"
types="$types|fi_(ep_type|threading|progress|resource_mgmt|av_type|bus_type|link_state|hmem_iface)"
types="$types|fi_(wait_obj|cq_format|cq_wait_cond)"

# shellcheck disable=SC2016 # The variables are Perl's.
bindgen bindings.h --no-layout-tests --no-doc-comments --ignore-functions --no-recursive-allowlist \
    --no-derive-debug --no-prepend-enum-name --size_t-is-usize --ctypes-prefix ffi \
    --allowlist-var 'FI_.*' --allowlist-type "($types)" |
    perl -0pe '
        # A function that is never called only keeps its place in its table.
        s{^    pub (\w+): ::std::option::Option<.*?>,\n}{
            my ($whole, $name) = ($&, $1);
            $name =~ /^($ENV{FUNCTIONS}|strerror|start|subscribe)$/ ? $whole : "    _$name: usize,\n"
        }gmse;
        s/^pub const (?!($ENV{CONSTANTS}):).*\n//gm;
        # bindgen types a constant by its value. Each gets the type of the field that it goes in.
        s/: _bindgen_ty_\d+ /: u32 /g && s/^pub type _bindgen_ty_.*\n//gm;
        s/^(pub const FI_(E(?!NABLE|P_)[A-Z_]+|OPT_\w+)): u32 /$1: i32 /gm;
        s/^(pub const FI_(?!MR_|PROTO_|SOCKADDR|ADDR_|FORMAT_|CONN|SHUTDOWN|ENABLE|GETWAIT|TC_|CLASS_)\w+): u32 /$1: u64 /gm;
        s/\*mut (fi_ops_(tagged|atomic|collective|mem_notify)|fid_wait)\b/*mut ffi::c_void/g;
        s/^#\[repr\(C\)\]\n#\[derive\(Default\)\]\npub struct __Incomplete.*?(?=^pub const)//ms;
        s/__IncompleteArrayField<u8>/[u8; 0]/;
        s/^#\[derive.*\n//gm;
        s/^pub struct (iovec|fid|fi_ops_mem_monitor|fi_(av|cq|eq)_attr|fi_\w+_entry) /#[derive(Clone, Copy, Default)]\n$&/gm;
        s/^#\[repr\(C\)\]\npub union .*?^}\n//gms;
        s/fi_mr_attr__bindgen_ty_1/u64/ && s/fi_bus_attr__bindgen_ty_1/fi_pci_attr/;
        s/::std::option:://g;
        s/\n\n/\n\nuse std::ffi;\n\n/;
    ' | rustfmt --edition 2024 >src/sys/generated.rs
