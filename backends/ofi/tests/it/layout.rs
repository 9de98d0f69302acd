//! The C compiler must agree with `sys` on everything that the wrappers touch.

use std::fmt::Write;
use std::fs;
use std::mem::offset_of;
use std::process::Command;

use grainline_ofi::sys::*;

/// Pairs of a C expression and our value for it.
macro_rules! members {
    ($($structure:ident { $($member:ident),* })*) => {
        [$($((
            format!("offsetof(struct {}, {})", stringify!($structure), stringify!($member).trim_end_matches('_')),
            offset_of!($structure, $member) as u64,
        ),)*)*]
    };
}
macro_rules! sizes {
    ($($structure:ident),*) => {
        [$((format!("sizeof(struct {})", stringify!($structure)), size_of::<$structure>() as u64)),*]
    };
}
macro_rules! constants {
    ($($name:ident),*) => { [$((stringify!($name).to_owned(), $name as u64)),*] };
}

#[test]
fn structures_and_constants_match_the_installed_headers() {
    let members = members! {
        fid { fclass, context, ops }
        fi_ops { close, bind, control }
        fi_info { next, caps, mode, addr_format, src_addrlen, dest_addrlen, src_addr, dest_addr, handle,
                  tx_attr, rx_attr, ep_attr, domain_attr, fabric_attr, nic }
        fi_tx_attr { msg_order, size, iov_limit, tclass }
        fi_rx_attr { mode, msg_order, size }
        fi_ep_attr { type_, protocol, max_msg_size }
        fi_domain_attr { name, threading, mr_mode, mr_key_size, cq_data_size, cq_cnt, ep_cnt, mr_cnt, tclass }
        fi_fabric_attr { name, prov_name }
        fid_nic { device_attr, bus_attr, link_attr }
        fid_fabric { ops }
        fi_ops_fabric { domain, passive_ep, eq_open, trywait }
        fid_domain { ops, mr }
        fi_ops_domain { av_open, cq_open, endpoint }
        fi_ops_mr { regattr }
        fi_mr_attr { mr_iov, iov_count, access, requested_key, iface, device }
        fid_mr { mem_desc, key }
        fi_av_attr { type_ }
        fid_av { ops }
        fi_ops_av { insert }
        fi_cq_attr { size, format, wait_obj }
        fid_cq { ops }
        fi_ops_cq { read, readerr, strerror }
        fi_cq_data_entry { op_context, flags, len, data }
        fi_cq_err_entry { op_context, flags, len, data, err, prov_errno, err_data, err_data_size }
        fi_eq_attr { size, wait_obj }
        fid_eq { ops }
        fi_ops_eq { read, readerr, strerror }
        fi_eq_cm_entry { fid, info, data }
        fi_eq_err_entry { fid, err, prov_errno, err_data, err_data_size }
        fid_pep { cm }
        fid_ep { ops, cm, msg, rma }
        fi_ops_ep { setopt }
        fid_mem_monitor { export_ops }
        fi_ops_mem_monitor { start, subscribe }
        fi_bus_attr { bus_type, attr }
        fi_ops_cm { getname, connect, listen, accept, reject, shutdown }
        fi_ops_msg { recv, send }
        fi_ops_rma { writemsg }
        fi_msg_rma { msg_iov, desc, iov_count, addr, rma_iov, rma_iov_count, context, data }
        fi_rma_iov { addr, len, key }
    };
    let sizes = sizes!(
        fi_av_attr,
        fi_cq_attr,
        fi_eq_attr,
        fi_cq_data_entry,
        fi_eq_cm_entry,
        fi_eq_err_entry,
        fi_ops_mem_monitor,
        fi_mr_attr,
        fi_msg_rma,
        fi_rma_iov
    );
    let constants = constants! {
        FI_MSG, FI_RMA, FI_WRITE, FI_REMOTE_WRITE, FI_SEND, FI_RECV, FI_HMEM, FI_HMEM_DEVICE_ONLY, FI_HMEM_CUDA,
        FI_SOURCE, FI_PROV_ATTR_ONLY, FI_RX_CQ_DATA, FI_REMOTE_CQ_DATA, FI_COMPLETION, FI_DELIVERY_COMPLETE,
        FI_ORDER_SAS, FI_MR_LOCAL, FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY, FI_MR_HMEM, FI_EP_MSG,
        FI_EP_RDM, FI_THREAD_SAFE, FI_AV_TABLE, FI_WAIT_FD, FI_CQ_FORMAT_DATA, FI_GETWAIT, FI_ENABLE, FI_CONNREQ,
        FI_CONNECTED, FI_SHUTDOWN, FI_EAGAIN, FI_EAVAIL, FI_ENODATA, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_ADDR_STR,
        FI_ADDR_EFA, FI_ADDR_UNSPEC
    };
    let dma_buf = members! { fi_mr_dmabuf { fd, offset, len, base_addr } };

    let assertions = |facts: &[(String, u64)]| {
        facts
            .iter()
            .fold(String::new(), |mut source, (expression, ours)| {
                writeln!(
                    source,
                    "_Static_assert(({expression}) == {ours}ull, \"{expression}\");"
                )
                .unwrap();
                source
            })
    };
    let source = format!(
        "#include <stddef.h>\n{}{}#if FI_MAJOR_VERSION > 1 || FI_MINOR_VERSION >= 20\n{}{}#endif\n",
        include_str!("../../bindings.h"),
        assertions(&[&members[..], &sizes, &constants].concat()),
        assertions(&dma_buf),
        assertions(&constants!(FI_MR_DMABUF, FI_OPT_CUDA_API_PERMITTED)),
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("layout.c");
    fs::write(&path, source).unwrap();
    let output = Command::new("cc")
        .arg("-fsyntax-only")
        .arg(&path)
        .output()
        .expect("a C compiler");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
