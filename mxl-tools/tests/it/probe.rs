//! `mxl-data-probe`.

use std::process::Command;

use grainline_test_support::{Process, TempDomain, binary, run};

use crate::flows::*;

fn probe(domain: &TempDomain, flow: u8) -> Command {
    let mut command = Command::new(binary("mxl-data-probe"));
    command.args(["-d", domain.arg(), "-f", &id(flow).to_string()]);
    command
}

#[test]
fn follows_the_flow_from_its_head() {
    let domain = TempDomain::new();
    let writer = create(&domain, 1, "a:b", DATA).into_grains().unwrap();
    for index in 95..=100 {
        write_packets(
            &writer,
            index,
            &[(0x61, 0x01, &[0x96, 0x69]), (0xab, 0x0c, &[])],
        );
    }
    let mut probe = Process::spawn(probe(&domain, 1).args(["-c", "2", "--timeout-ms", "60000"]));
    probe.wait_for_stdout("<empty>");
    // The slot still has the packets of grain 96.
    writer.write_invalid(101).unwrap();
    assert_eq!(
        probe.wait().success().text(),
        "Reading Data flow c0ffee00-0000-4000-8000-000000000001 from head index 100
Grain 100
  flags: 0x0
  grain size: 4096 bytes
  valid slices: 4096/4096
  RFC-8331 length: 24 bytes
  ANC count: 2
  ANC element 0
    line: 9
    DID/SDID: 0x61/0x01 - SMPTE ST 334 Caption Distribution Packet
    DC: 2
    UDW: 0x96 0x69
  ANC element 1
    line: 9
    DID/SDID: 0xAB/0x0C - Unknown ancillary data
    DC: 0
    UDW: <empty>
Grain 101
  flags: 0x1
  grain size: 4096 bytes
  valid slices: 0/4096
  RFC-8331 length: 0 bytes
  ANC count: 0
  No ANC elements
"
    );
}

#[test]
fn failures_name_their_cause() {
    let domain = TempDomain::new();
    let _video = create(&domain, 1, "a:b", VIDEO);
    let data = create(&domain, 2, "a:b", DATA).into_grains().unwrap();
    run(&mut probe(&domain, 1)).failure_with("ERROR: Flow is not a Data flow.");
    run(&mut probe(&domain, 3)).failure_with("ERROR: Failed to create flow reader");
    run(probe(&domain, 2).args(["-c", "0"])).failure_with("--count");
    run(probe(&domain, 2).args(["-t", "1"]))
        .failure_with("ERROR: Failed to read grain 0: MXL_ERR_OUT_OF_RANGE_TOO_EARLY");
    data.write(100, &[0xff; 4096]).unwrap();
    run(&mut probe(&domain, 2)).failure_with("ERROR: Failed to parse grain 100: RFC-8331 Length");
    // The Length ends inside the packet, and what follows may be left from an older grain.
    let mut cut_off = [0; 4096];
    cut_off[..3].copy_from_slice(&[0, 8, 1]);
    data.write(101, &cut_off).unwrap();
    run(&mut probe(&domain, 2)).failure_with("ANC element 0 lies past the end of the data.");
}
