//! Two hosts, as namespaces, on networks that translate, listen, delay, lose, limit and break.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use grainline::{Definition, FlowState, Rate, Writer, WriterOptions};
use grainline_mirror::{LinkState, LinkStatus, TransferState, TransferStatus};
use grainline_test_support::network::{Host, Impairment, Path};
use grainline_test_support::{binary, eventually, pattern, run};

use crate::support::{End, PATIENT, Producer, Replication, Rig, Watcher, audio, http, rig, video};

const TOKEN: &str = "c0ffee-s3cret-c0ffee";
const SERVER: &str = "10.9.0.1:7440";
/// That of a domain with no options.
const DEFAULT_HISTORY: Duration = Duration::from_millis(200);

/// The manual's command for the source host.
fn serve(host: &Host, source: &Rig, options: &str) -> End {
    source.save("token", TOKEN);
    let line = format!("serve --listen [::]:7440 --token-file token {options}");
    host.run(|| End::start(&mut source.command(&line)))
}

/// The manual's command for a host that wants the flows. Ask its status on that host.
fn pull(target: &Rig, server: &str, options: &str) -> End {
    target.save("token", TOKEN);
    let line = format!("pull {server} --all --token-file token --listen 127.0.0.1:0 {options}");
    End::start(&mut target.command(&line)).with_token(TOKEN)
}

fn all_arrive(target: &Rig, flows: &[Definition]) {
    (flows.iter()).for_each(|flow| Watcher::open(target, flow.id()).sees_fresh_media());
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_cut_link_is_restored() {
    let [near, far] = Host::pair();
    let (source, target, flows) = (rig(), rig(), [video(), audio()]);
    let _producer = Producer::start(&source, &flows);
    let _server = serve(&near, &source, "");
    far.run(|| {
        let puller = pull(&target, SERVER, "--lanes 2");
        let replicas = (flows.each_ref()).map(|flow| Watcher::open(&target, flow.id()));
        // Cut at the server's end the puller hears nothing; at its own, it has no route.
        for host in [&near, &far] {
            replicas.iter().for_each(Watcher::sees_fresh_media);
            host.shell("ip link set wire down");
            puller.link_in(LinkState::Broken);
            target.wait_until(flows[0].id(), FlowState::Stalled);
            host.shell("ip link set wire up");
        }
        replicas.iter().for_each(Watcher::sees_fresh_media);
        puller.link_where("two reconnects", |link| link.reconnects >= 2);
    });
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_puller_behind_translation_needs_an_open_port_only_for_a_named_provider() {
    let ([near, router], far) = (Host::pair(), Host::new());
    router.join(&far, "inside", "10.9.1");
    far.shell("ip route add default via 10.9.1.1");
    router.shell(
        "echo 1 > /proc/sys/net/ipv4/ip_forward && nft 'table ip gateway {
            chain out { type nat hook postrouting priority 100; oifname wire masquerade; }
            chain in { type nat hook prerouting priority -100; iifname wire tcp dport 7500 dnat to 10.9.1.2; }
        }'",
    );
    let (source, flows) = (rig(), [video(), audio()]);
    let _producer = Producer::start(&source, &flows);
    let _server = serve(&near, &source, "");
    far.run(|| {
        for (options, provider) in [
            ("", "stream"),
            ("--lanes 3", "stream"),
            ("--provider auto", "stream"),
            ("--provider tcp --advertise 10.9.0.2 --ports 7500", "tcp"),
        ] {
            let target = rig();
            let puller = pull(&target, SERVER, options);
            all_arrive(&target, &flows);
            assert_eq!(puller.link_in(LinkState::Up).provider.unwrap(), provider);
        }
        let target = rig();
        let mut puller = pull(&target, SERVER, "--provider tcp");
        puller.process.wait_for_stderr("--advertise");
        assert_eq!(target.domain.entries(), [""; 0]);
    });
}

#[test]
#[ignore = "needs root"]
fn needs_root_ipv6_and_link_local_addresses_work() {
    let hosts = Host::pair();
    for (host, n) in hosts.iter().zip(1..) {
        host.shell(&format!(
            "ip address flush dev wire && ip address add fd09::{n}/64 dev wire nodad &&
             ip address add fe80::{n}/64 dev wire nodad"
        ));
    }
    let (source, flows) = (rig(), [video(), audio()]);
    let _producer = Producer::start(&source, &flows);
    let _server = serve(&hosts[0], &source, "");
    for server in ["[fd09::1]:7440", "[fe80::1%wire]:7440"] {
        let target = rig();
        let _puller = hosts[1].run(|| pull(&target, server, "--lanes 2"));
        all_arrive(&target, &flows);
    }
}

/// The packets of a whole session that carries a flow whose label and media are known text.
fn capture(serving: &str, pulling: &str) -> Vec<Vec<u8>> {
    let (path, source, target) = (Path::new(Impairment::default()), rig(), rig());
    let flow = Definition::opaque(40_000, Rate::hz(50)).label("A-SECRET-LABEL");
    let (flow, media) = (flow.build().unwrap(), "SECRET-MEDIA".repeat(3000));
    let writer = source.open().grain_writer(&flow, &WriterOptions::new());
    let writer = writer.unwrap();
    writer.write(1000, media.as_bytes()).unwrap();
    source.save("token", TOKEN);
    target.save("token", TOKEN);
    let [near, far] = &path.hosts;
    let _server = near.run(|| End::start(&mut source.command(serving)));
    path.capture(|| {
        let _puller = far.run(|| target.spawn(pulling));
        let replica = Watcher::open(&target, flow.id()).0.into_grains().unwrap();
        writer.write(1001, media.as_bytes()).unwrap();
        let grain = replica.get(1001, grainline_test_support::DEADLINE).unwrap();
        assert_eq!(grain.to_vec().unwrap(), media.as_bytes());
    })
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_capture_shows_no_token_no_label_and_media_only_of_a_named_provider() {
    for (serving, pulling, shows_media) in [
        ("--token-file token", "--token-file token", false),
        ("--no-auth", "", false),
        (
            "--token-file token",
            "--token-file token --provider tcp",
            true,
        ),
    ] {
        let bytes = capture(
            &format!("serve --listen {SERVER} {serving}"),
            &format!("pull {SERVER} --all {pulling}"),
        );
        let text = String::from_utf8_lossy(&bytes.concat()).into_owned();
        assert!(text.len() > 36_000);
        let shown = [TOKEN, "SECRET-LABEL", "SECRET-MEDIA"].map(|secret| text.contains(secret));
        assert_eq!(shown, [false, false, shows_media], "{pulling}");
    }
}

#[test]
#[ignore = "needs root"]
fn needs_root_either_end_can_mark_the_media() {
    for (serving, pulling) in [
        ("--dscp 34", ""),
        ("", "--dscp 34"),
        ("--dscp 34", "--provider tcp"),
    ] {
        let packets = capture(
            &format!("serve --listen {SERVER} --no-auth {serving}"),
            &format!("pull {SERVER} --all {pulling}"),
        );
        let from_server = packets
            .iter()
            .filter(|packet| packet[12..16] == [10, 9, 0, 1]);
        let marked = from_server.filter(|packet| packet[1] >> 2 == 34);
        let bytes: usize = marked.map(Vec::len).sum();
        assert!(bytes > 36_000, "{bytes} with {serving:?} and {pulling:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn needs_root_beyond_loopback_plain_http_takes_only_the_monitor_token() {
    let ([near, far], source) = (Host::pair(), rig());
    source.save("monitor", "watcher");
    let _server = serve(&near, &source, "--monitor-token-file monitor");
    let ask = |address, token: &str| {
        let header = format!("authorization: Bearer {token}\r\n");
        http::get_with(address, "/metrics", &header)
    };
    assert_eq!(near.run(|| ask("127.0.0.1:7440", TOKEN)).status, 200);
    far.run(|| {
        assert_eq!(ask(SERVER, "watcher").status, 200);
        let (refused, guess) = (ask(SERVER, TOKEN), ask(SERVER, "a-guess"));
        assert_eq!((refused.status, &refused.body), (401, &guess.body));
        assert!(refused.body.contains("--monitor-token-file"));
    });
    let curl = format!("curl -sSfk --noproxy '*' -H 'authorization: Bearer {TOKEN}'");
    let links = far.shell(&format!("{curl} https://{SERVER}/v1/links"));
    assert!(links.contains("links"));
}

#[test]
#[ignore = "needs root"]
fn needs_root_rdma_at_both_ends_is_mentioned_once() {
    let [near, far] = Host::pair();
    let with_rdma = |host: &Host, arguments: &[&str]| {
        let script = r#"mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/mlx5_0 &&
            exec "$@" --no-auth"#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, "sh"]);
        host.run(|| End::start(command.arg(binary("grainline")).args(arguments)))
    };
    let (source, target) = (rig(), rig());
    let serving = ["serve", "--listen", SERVER, "-d", source.domain.arg()];
    let mut server = with_rdma(&near, &serving);
    let listen = "--listen=127.0.0.1:0";
    let mut puller = with_rdma(
        &far,
        &["pull", SERVER, "--all", listen, "-d", target.domain.arg()],
    );
    puller.process.wait_for_stderr("both hosts have RDMA");
    server.process.kill();
    let _server = with_rdma(&near, &serving);
    far.run(|| puller.link_where("a second link", |link| link.reconnects > 0));
    puller.process.terminate();
    assert_eq!(puller.process.wait().stderr.matches("RDMA").count(), 1);
}

#[test]
#[ignore = "needs root"]
fn needs_root_doctor_names_the_provider_that_a_firewall_stops() {
    let ([near, far], source, here) = (Host::pair(), rig(), rig());
    far.shell(
        "nft 'table inet wall { chain in { type filter hook input priority 0;
            tcp flags == syn iifname wire drop; }; }'",
    );
    let _server = serve(&near, &source, "");
    here.save("token", TOKEN);
    let doctor = format!("doctor --peer {SERVER} --token-file token --backend absent");
    let table = far.run(|| run(here.command(&doctor).arg("--strict")));
    let table = table.failure_with("1 trial failed").text();
    let lines: Vec<_> = table.lines().collect();
    assert!(
        lines[1].starts_with("stream") && lines[1].contains("ok, "),
        "{table}"
    );
    assert!(
        lines[2].starts_with("tcp") && lines[2].contains("failed"),
        "{table}"
    );
    assert!(
        lines[3].contains("remedy") && lines[3].contains("--ports"),
        "{table}"
    );
}

/// Flows that are too large to be computed afresh in real time, so their grains repeat.
struct Programme {
    source: Rig,
    target: Rig,
    writers: Vec<Writer>,
}

impl Programme {
    /// Longer than some rings here, and no factor of the others.
    const CYCLE: u64 = 7;
    const BATCH: u64 = 480;

    fn new(flows: &[Definition], source_history: Duration) -> Self {
        let source = Rig::with_history(source_history);
        let open = |flow| source.open().writer(flow, &WriterOptions::new()).unwrap();
        Self {
            writers: flows.iter().map(open).collect(),
            source,
            target: Rig::with_history(DEFAULT_HISTORY),
        }
    }

    /// Plays while `work` runs, from when the puller has every flow.
    fn play<T>(&self, puller: &End, work: impl FnOnce() -> T) -> T {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        for writer in &self.writers {
            puller.flow_in(writer.id(), TransferState::Idle);
        }
        let is_over = AtomicBool::new(false);
        scope(|scope| {
            let _stop = Stop(&is_over);
            for writer in &self.writers {
                scope.spawn(|| Self::write(writer, &is_over));
            }
            work()
        })
    }

    fn write(writer: &Writer, is_over: &AtomicBool) {
        let rate = writer.info().rate;
        let due = |step| {
            let indices = (rate.current_index()..).step_by(step as usize);
            let due = indices.inspect(move |&at| grainline::time::sleep_until(rate.time_of(at)));
            due.take_while(|_| !is_over.load(Relaxed))
        };
        match writer {
            Writer::Grains(writer) => {
                let grain = |n| pattern::bytes(writer.layout().grain_size, 1, n);
                let grains: Vec<_> = (0..Self::CYCLE).map(grain).collect();
                for index in due(1) {
                    (writer.write(index, &grains[(index % Self::CYCLE) as usize])).unwrap();
                }
            }
            Writer::Samples(writer) => {
                let samples = vec![0.5; Self::BATCH as usize * writer.layout().channels as usize];
                due(Self::BATCH).for_each(|end| writer.write_interleaved(end, &samples).unwrap());
            }
        }
    }

    /// Each flow's status once the puller has caught up with a programme that has ended.
    fn totals(&self, puller: &End) -> Vec<TransferStatus> {
        let caught_up = |writer: &Writer| {
            puller.flow_where(writer.id(), "the end", |flow| flow.head == writer.head())
        };
        self.writers.iter().map(caught_up).collect()
    }

    /// The valid grains in the replica of the first flow, each checked.
    fn whole_frames(&self) -> usize {
        let replica = self.target.open().grain_reader(self.writers[0].id());
        let replica = replica.unwrap();
        let held = replica.oldest().unwrap_or(1)..=replica.head().unwrap_or(0);
        let whole = held.filter_map(|index| {
            let bytes = replica.try_get(index).ok()?.to_vec().ok()?;
            pattern::check(&bytes, 1, index % Self::CYCLE).unwrap();
            Some(())
        });
        whole.count()
    }
}

fn picture(width: u32, height: u32, rate: u32) -> Definition {
    let video = Definition::video(width, height, Rate::hz(rate));
    video.build().unwrap()
}

/// Plays a programme over a path for `seconds`, and gives what the puller counted.
fn carry(
    programme: &Programme,
    impairment: Impairment,
    mtu: u32,
    seconds: u64,
) -> Vec<TransferStatus> {
    let path = Path::new(impairment);
    for host in &path.hosts {
        host.shell(&format!("ip link set wire mtu {mtu}"));
        // As most hosts have it. A namespace may not take it as its default.
        host.shell("ip route replace 10.9.0.0/24 dev wire congctl cubic");
    }
    let _server = serve(&path.hosts[0], &programme.source, "");
    path.hosts[1].run(|| {
        let puller = pull(&programme.target, SERVER, &PATIENT.join(" "));
        programme.play(&puller, || sleep(Duration::from_secs(seconds)));
        let round_trip = puller.links()[0].round_trip_ns.unwrap();
        assert!(u128::from(round_trip) >= impairment.round_trip.as_nanos());
        programme.totals(&puller)
    })
}

fn a_long_path_loses_nothing(source_history: Duration, mtu: u32, seconds: u64) {
    let flows = [
        picture(320, 180, 50),
        Definition::ancillary(Rate::hz(50)).build().unwrap(),
        Definition::audio(64, Rate::hz(48_000)).build().unwrap(),
    ];
    let programme = Programme::new(&flows, source_history);
    let impairment = Impairment {
        round_trip: Duration::from_millis(150),
        loss: 0.0,
    };
    let totals = carry(&programme, impairment, mtu, seconds);
    assert!(
        totals.iter().all(|flow| flow.totals.lost == 0),
        "{totals:#?}"
    );
    assert_eq!(programme.whole_frames(), 10, "the replica's whole history");
}

/// Jumbo frames and a deep source ring ride out a busy machine. The replica's ring is the default.
#[test]
#[ignore = "needs root"]
fn needs_root_a_round_trip_of_150_ms_loses_nothing() {
    a_long_path_loses_nothing(Duration::from_secs(3), 9000, 6);
}

#[test]
#[ignore = "needs root and a quiet machine"]
fn needs_root_full_only_a_round_trip_of_150_ms_loses_nothing_with_default_rings() {
    a_long_path_loses_nothing(DEFAULT_HISTORY, 1500, 20);
}

fn a_lossy_path_loses_few_frames(source_history: Duration, seconds: u64) {
    let programme = Programme::new(&[picture(320, 180, 50)], source_history);
    let impairment = Impairment {
        round_trip: Duration::from_millis(20),
        loss: 0.01,
    };
    let totals = carry(&programme, impairment, 1500, seconds)
        .remove(0)
        .totals;
    assert!(totals.lost * 100 < totals.grains, "{totals:?}");
}

#[test]
#[ignore = "needs root"]
fn needs_root_one_packet_lost_in_a_hundred_costs_fewer_frames_than_that() {
    a_lossy_path_loses_few_frames(Duration::from_secs(2), 5);
}

#[test]
#[ignore = "needs root and a quiet machine"]
fn needs_root_full_only_packet_loss_costs_few_frames_with_default_rings() {
    a_lossy_path_loses_few_frames(DEFAULT_HISTORY, 20);
}

/// The link has 50 Mbit/s, by `shaping` the server's interface or by the puller's `options`.
fn a_slow_link_degrades_in_order(
    shaping: &str,
    options: &str,
    video: Definition,
    history: Duration,
) {
    let [near, far] = Host::pair();
    near.shell(shaping);
    let data = Definition::ancillary(Rate::hz(25)).build().unwrap();
    let programme = Programme::new(&[video, audio(), data], history);
    let Writer::Grains(video) = &programme.writers[0] else {
        unreachable!()
    };
    let needed = video.layout().grain_size as u64 * 8 * 25;
    let mut server = serve(&near, &programme.source, "");
    far.run(|| {
        let mut puller = pull(&programme.target, SERVER, options);
        programme.play(&puller, || {
            puller.flow_in(video.id(), TransferState::Losing);
            assert_eq!(puller.get("/readyz").status, 503);
            let is_measured = |link: &LinkStatus| {
                (needed * 9 / 10..needed * 12 / 10).contains(&link.needed_bps.unwrap_or(0))
                    && (30_000_000..55_000_000).contains(&link.available_bps.unwrap_or(0))
            };
            puller.link_where("the rates", is_measured);
            puller.flow_where(video.id(), "whole frames, and losses", |flow| {
                flow.totals.grains >= 4 && flow.totals.lost > flow.totals.grains
            });
            eventually("a whole frame", || programme.whole_frames() > 0);
        });
        for writer in &programme.writers[1..] {
            let end = puller.flow_where(writer.id(), "the end", |flow| flow.head == writer.head());
            assert_eq!(end.totals.lost, 0, "{end:?}");
        }
        assert_eq!(puller.links()[0].reconnects, 0);
        for end in [&mut puller, &mut server] {
            end.process.wait_for_stderr("Mbit/s");
            assert_eq!(end.process.stderr().matches("is too slow").count(), 1);
        }
    });
}

const SHAPED: &str = "tc qdisc add dev wire root tbf rate 50mbit burst 64kb latency 50ms";

#[test]
#[ignore = "needs root"]
fn needs_root_a_slow_link_keeps_audio_and_data_and_sends_whole_frames() {
    for (shaping, options) in [(SHAPED, ""), ("true", "--max-rate 50M")] {
        let video = picture(960, 540, 25);
        a_slow_link_degrades_in_order(shaping, options, video, Duration::from_secs(1));
    }
}

#[test]
#[ignore = "needs root and a quiet machine"]
fn needs_root_full_only_a_slow_link_sends_frames_that_outlast_their_ring() {
    a_slow_link_degrades_in_order(SHAPED, "", picture(1920, 1080, 25), DEFAULT_HISTORY);
}

#[test]
#[ignore = "needs root"]
fn needs_root_a_link_comes_up_over_a_satellite_with_default_settings() {
    let (source, target) = (crate::support::rig(), crate::support::rig());
    let path = Path::new(Impairment {
        round_trip: Duration::from_millis(600),
        loss: 0.0,
    });
    let _server = serve(&path.hosts[0], &source, "");
    path.hosts[1].run(|| pull(&target, SERVER, "").link_in(grainline_mirror::LinkState::Up));
}
