//! The trouble of one flow, or of the log, stops nothing else.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use grainline::{Definition, FlowId, Rate, WriterOptions};
use grainline_mirror::{LinkState, TransferState};
use grainline_test_support::{binary, eventually};

use crate::support::{
    End, PATIENT, Producer, Replication, Rig, Watcher, audio, http, pull_command, rig,
    serve_command, video,
};

/// Runs `command` after the shell's `preamble`.
fn after(preamble: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{preamble} && exec "$@""#), "sh"]);
    shell.arg(binary("grainline")).args(command.get_args());
    shell
}

#[test]
fn a_full_standard_error_stops_neither_media_nor_an_orderly_end() {
    let (source, target, flow) = (rig(), rig(), video());
    let path = source.path("log");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
    let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NONBLOCK;
    let mut pipe = File::from(rustix::fs::open(&path, flags, 0.into()).unwrap());
    while pipe.write(&[b'\n'; 4096]).is_ok() {}

    let blocked = format!("exec 2>{}", path.display());
    let server = End::start(&mut after(&blocked, &serve_command(&source, "127.0.0.1:0")));
    let mut pull = pull_command(&target, &server.address);
    pull.args(["--all", "--listen", "127.0.0.1:0"]);
    let puller = End::start(&mut after(&blocked, &pull));
    let _producer = Producer::start(&source, [&flow]);
    let replica = Watcher::open(&target, flow.id());
    for end in [&puller, &server] {
        assert_eq!(http::send(&end.address, "nonsense\r\n\r\n").status, 400);
        replica.sees_fresh_media();
        assert_eq!(end.get("/healthz").status, 200);
        let metrics = end.get("/metrics").body;
        assert!(metrics.contains("\ngrainline_log_lines_dropped_total "));
    }
    for mut end in [puller, server] {
        end.process.terminate();
        end.process.wait().success();
    }
}

/// Stops or releases the threads of one name, and leaves the rest of their process running.
fn trace_threads(end: &End, name: &str, requests: &[libc::c_uint]) {
    let threads = std::fs::read_dir(format!("/proc/{}/task", end.process.id())).unwrap();
    for thread in threads.flatten() {
        if std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
        {
            let id: libc::pid_t = thread.file_name().to_str().unwrap().parse().unwrap();
            for &request in requests {
                // SAFETY: none of these requests reads or writes memory.
                assert_eq!(unsafe { libc::ptrace(request, id, 0usize, 0usize) }, 0);
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_stuck_media_thread_makes_its_process_unhealthy() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", "--timeout", "600"]);
    let replica = Watcher::open(&target, flow.id());
    let (ends, stop) = (
        [server, puller],
        [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT],
    );
    (ends.iter()).for_each(|end| trace_threads(end, "grainline-link", &stop));
    let are_unhealthy = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        for (end, probe) in ends
            .iter()
            .flat_map(|end| [(end, "/healthz"), (end, "/readyz")])
        {
            eventually(probe, || end.get(probe).body.contains("stuck"));
        }
    }));
    // A process cannot be reaped while its threads are traced.
    (ends.iter()).for_each(|end| trace_threads(end, "grainline-link", &[libc::PTRACE_DETACH]));
    are_unhealthy.unwrap();
    replica.sees_fresh_media();
    for end in &ends {
        eventually("health", || end.get("/healthz").status == 200);
    }
}

fn cut(source: &Rig, id: FlowId, file: &str) {
    File::create(source.open().flow_path(id).join(file)).unwrap();
}

#[test]
fn a_truncated_flow_is_damaged_and_stops_no_other() {
    let (source, target, copy) = (rig(), rig(), rig());
    let (sound, victim) = ([video(), audio()], video());
    let _producer = Producer::start(&source, &sound);
    let write = format!("write --id {} --video 96x30p50", victim.id());
    let mut writer = source.spawn(&write);
    let server = source.serve();
    let pullers = [
        target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]),
        copy.pull(source.domain.arg(), &["--all"]),
    ];
    let replicas = [&target, &copy].map(|rig| Watcher::open(rig, victim.id()));

    // Or it would mend its flow by itself.
    writer.stop();
    cut(&source, victim.id(), "data");
    for end in pullers.iter().chain([&server]) {
        end.flow_in(victim.id(), TransferState::Damaged);
        assert!(end.get("/v1/flows").body.contains(r#""state": "damaged""#));
    }
    for rig in [&target, &copy] {
        (sound.iter()).for_each(|flow| Watcher::open(rig, flow.id()).sees_fresh_media());
    }

    writer.kill();
    let _writer = source.spawn(&write);
    for (puller, replica) in pullers.iter().zip(replicas) {
        let before = replica.0.head();
        eventually("media again", || replica.0.head() > before);
        assert_eq!(puller.link_in(LinkState::Up).reconnects, 0);
    }
}

#[test]
fn a_truncated_replica_is_made_again() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all"]);
    puller.flow_in(flow.id(), TransferState::Flowing);
    cut(&target, flow.id(), "data");
    Watcher::open(&target, flow.id()).sees_fresh_media();
}

#[test]
fn flows_past_the_limit_on_descriptors_are_refused_and_leave_nothing() {
    let [source, target] = [(); 2].map(|()| Rig::with_history(Duration::from_millis(200)));
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current = limit.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let create = |_| {
        let flow = Definition::opaque(16, Rate::hz(5)).build().unwrap();
        source.open().writer(&flow, &WriterOptions::new()).unwrap()
    };
    let writers: Vec<_> = (0..600).map(create).collect();
    let limited = "ulimit -n 1024";
    let server = End::start(&mut after(limited, &serve_command(&source, "127.0.0.1:0")));
    let mut pull = pull_command(&target, &server.address);
    pull.args(["--all", "--listen", "127.0.0.1:0", PATIENT[0], PATIENT[1]]);
    let puller = End::start(&mut after(limited, &pull));

    let settled = [TransferState::Idle, TransferState::Refused];
    let link = puller.link_where("every flow to be settled", |link| {
        link.flows.len() == 600 && link.flows.iter().all(|flow| settled.contains(&flow.state))
    });
    let (carried, refused): (Vec<_>, Vec<_>) =
        (link.flows.iter()).partition(|flow| flow.state == TransferState::Idle);
    assert!((250..600).contains(&carried.len()), "{}", carried.len());
    for flow in refused {
        assert!(flow.reason.as_ref().unwrap().contains("ulimit -n"));
    }
    let entries = target.domain.entries();
    assert!(entries.iter().all(|name| name.ends_with(".mxl-flow")));
    assert!(entries.len() < carried.len() + 16);
    let writer = writers.iter().find(|writer| writer.id() == carried[0].id);
    Producer::write(writer.unwrap(), 7);
    assert_eq!(Watcher::open(&target, carried[0].id).grains(), [7]);
}
