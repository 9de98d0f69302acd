//! Our tools and the reference's print the same text about the same domain.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use grainline_test_support::{TempDomain, binary, run};

use crate::flows::*;

#[track_caller]
fn compare(tool: &str, arguments: &[&str]) {
    let reference =
        env::var_os("MXL_REFERENCE").expect("MXL_REFERENCE names no installed reference");
    let [ours, theirs] =
        [binary(tool), Path::new(&reference).join("bin").join(tool)].map(|program| {
            run(Command::new(program)
                .args(arguments)
                .env("MXL_LOG_LEVEL", "off"))
        });
    assert_eq!(
        ours.status, theirs.status,
        "{tool} {arguments:?}: {}{}",
        ours.stderr, theirs.stderr
    );
    // Ours may go on to give the cause.
    assert!(
        ours.stderr
            .starts_with(theirs.stderr.trim_end_matches(['.', '\n'])),
        "{}{}",
        ours.stderr,
        theirs.stderr
    );
    assert_eq!(
        without_latency(&ours.text()),
        without_latency(&theirs.text()),
        "{tool} {arguments:?}"
    );
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn mxl_info() {
    let domain = TempDomain::new();
    compare("mxl-info", &["-d", domain.arg()]);
    let _writers = [
        create(&domain, 2, "b:audio", AUDIO),
        create(&domain, 1, "b:video:device", VIDEO),
        create(&domain, 3, "a group:data", DATA),
        create(&domain, 4, "b:again", VIDEO),
        create_with_stored_definition(&domain, 5, "{broken"),
        create_with_stored_definition(
            &domain,
            6,
            r#"{"tags":{"urn:x-nmos:tag:grouphint/v1.0":["no role"]}}"#,
        ),
    ];
    create(&domain, 7, "c:orphan", VIDEO).set_keep_on_release(true);
    for definition in [
        None,
        Some(r#"{"id":"i","label":"l","description":"d"}"#),
        Some(r#"{"label":3}"#),
    ] {
        if let Some(json) = definition {
            fs::write(domain.path().join("domain_def.json"), json).unwrap();
        }
        compare("mxl-info", &["-d", domain.arg()]);
        compare(
            "mxl-info",
            &["-l", &format!("mxl://{}/?id={}", domain.arg(), id(1))],
        );
        for flow in [1, 2, 3, 7, 9] {
            compare(
                "mxl-info",
                &["-d", domain.arg(), "-f", &id(flow).to_string()],
            );
        }
    }
    compare("mxl-info", &["-d", domain.arg(), "-g"]);
    for refused in [&[][..], &["nonsense"], &["mxl://host/domain"]] {
        compare("mxl-info", refused);
    }
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn mxl_data_probe() {
    let domain = TempDomain::new();
    let _video = create(&domain, 1, "a:b", VIDEO);
    let data = create(&domain, 2, "a:b", DATA).into_grains().unwrap();
    let probe = |flow, count| {
        compare(
            "mxl-data-probe",
            &[
                "-t",
                "1",
                "-c",
                count,
                &format!("mxl://{}?id={}", domain.arg(), id(flow)),
            ],
        )
    };
    probe(1, "1");
    probe(2, "1");
    compare("mxl-data-probe", &["-d", domain.arg()]);

    let words: Vec<u8> = (0..=255).collect();
    let types = [0x41, 0x43, 0x50, 0x60, 0x61]
        .into_iter()
        .flat_map(|did| (0..14).chain([0x60]).map(move |sdid| (did, sdid)));
    let mut packets: Vec<_> = types
        .map(|(did, sdid)| (did, sdid, &words[..usize::from(sdid % 16)]))
        .collect();
    packets.push((0xff, 0xff, &words[1..]));
    write_packets(&data, 100, &packets);
    probe(2, "1");
    probe(2, "2");
    write_packets(&data, 101, &[]);
    probe(2, "1");
    data.write(102, &[0xff; 4096]).unwrap();
    probe(2, "1");
}
