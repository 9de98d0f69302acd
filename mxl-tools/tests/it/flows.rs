//! Flows for the tools to look at.

use std::fs;

use grainline::{Definition, Domain, FlowId, GrainWriter, Writer, WriterOptions};
use grainline_test_support::TempDomain;

pub const VIDEO: &str = r#""format":"urn:x-nmos:format:video","media_type":"video/v210","frame_width":96,"frame_height":4,"grain_rate":{"numerator":25}"#;
pub const AUDIO: &str = r#""format":"urn:x-nmos:format:audio","bit_depth":32,"channel_count":2,"sample_rate":{"numerator":48000}"#;
pub const DATA: &str = r#""format":"urn:x-nmos:format:data","media_type":"video/smpte291","grain_rate":{"numerator":30000,"denominator":1001}"#;

pub fn id(number: u8) -> FlowId {
    format!("c0ffee00-0000-4000-8000-{number:012}")
        .parse()
        .unwrap()
}

pub fn create(domain: &TempDomain, number: u8, hint: &str, members: &str) -> Writer {
    let json = format!(
        r#"{{"id":"{}","label":"flow {number}","tags":{{"urn:x-nmos:tag:grouphint/v1.0":["{hint}","z:z"]}},{members}}}"#,
        id(number)
    );
    Domain::open(domain)
        .unwrap()
        .writer(&Definition::parse(json).unwrap(), &WriterOptions::new())
        .unwrap()
}

/// A flow whose stored definition is `json`, whatever that holds.
pub fn create_with_stored_definition(domain: &TempDomain, number: u8, json: &str) -> Writer {
    let writer = create(domain, number, "a:b", VIDEO);
    fs::write(
        domain
            .path()
            .join(format!("{}.mxl-flow/flow_def.json", id(number))),
        json,
    )
    .unwrap();
    writer
}

/// Commits a data grain of packets on line 9, each given as DID, SDID and user words.
pub fn write_packets(writer: &GrainWriter, index: u64, packets: &[(u8, u8, &[u8])]) {
    let mut bits = String::new();
    for &(did, sdid, words) in packets {
        bits += &format!("{:012b}{:020b}", 9, 0);
        for word in [did, sdid, words.len() as u8]
            .iter()
            .chain(words)
            .chain(&[0])
        {
            bits += &format!("10{word:08b}");
        }
        bits += &"0".repeat(bits.len().next_multiple_of(32) - bits.len());
    }
    let mut grain = ((bits.len() / 8) as u16).to_be_bytes().to_vec();
    grain.extend([packets.len() as u8, 0, 0, 0]);
    grain.extend(
        (0..bits.len())
            .step_by(8)
            .map(|at| u8::from_str_radix(&bits[at..at + 8], 2).unwrap()),
    );
    grain.resize(4096, 0);
    writer.write(index, &grain).unwrap();
}

/// The output without the figures that depend on the moment it was printed.
pub fn without_latency(output: &str) -> String {
    let keep = |line: &str| match line.split_once("ms): ") {
        Some((name, figures)) => {
            let shape = figures.trim_start_matches(|c: char| c.is_ascii_digit());
            format!(
                "{name}ms): {}",
                shape.replace(|c: char| c.is_ascii_digit(), "#")
            )
        }
        None => line.to_owned(),
    };
    output.split_inclusive('\n').map(keep).collect()
}
