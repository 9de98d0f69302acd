//! Device flows and `verbs` on MXL's wire. The rest is tested through the C API.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use grainline::{
    Definition, Domain, FlowId, GrainWriter, Payload, PixelFormat, Rate, WriterOptions,
};
use grainline_fabric::mxl::{Arrival, Config, Error, Initiator, Progress, Target, TargetInfo};
use grainline_fabric::{Hmem, Path, Provider};
use grainline_strict_libfabric::Profile;
use grainline_test_support::{
    Process, TempDomain, eventually, eventually_some, pattern, role, role_command,
};
use serde_json::{Value, json};

const LINES: u16 = 90;
const GRAINS: std::ops::Range<u64> = 100..108;
const BRIEFLY: Duration = Duration::from_millis(1);

fn id() -> FlowId {
    FlowId::from_name("mxl wire")
}

struct Ring {
    writer: GrainWriter,
    domain: Domain,
    directory: TempDomain,
}

impl Ring {
    /// `place` is a payload backend, with `:DEVICE` unless that is 0.
    fn new(place: &str, slots: u32) -> Self {
        let (backend, device) = place.split_once(':').unwrap_or((place, "0"));
        let payload: Payload = backend.parse().unwrap();
        let payload = if backend == "host" {
            payload
        } else {
            payload.on_device(device.parse().unwrap())
        };
        let definition = Definition::video(192, LINES.into(), Rate::hz(25))
            .pixel_format(PixelFormat::V210a)
            .id(id());
        let directory = TempDomain::new();
        let domain = Domain::open(directory.path()).unwrap();
        let writer = domain.grain_writer(
            &definition.build().unwrap(),
            &WriterOptions::new().slots(slots).payload(payload),
        );
        Self {
            writer: writer.unwrap(),
            domain,
            directory,
        }
    }

    fn picture(&self, index: u64) -> Vec<u8> {
        pattern::bytes(self.writer.layout().grain_size, 1, index)
    }

    fn initiator(&self, config: &Config) -> Result<Initiator, Error> {
        Initiator::new(self.domain.reader(id()).unwrap(), config)
    }

    /// Commits the next arrival, checks every readable byte, and says which grain is now complete.
    fn take(&self, target: &mut Target) -> Option<u64> {
        let Arrival::Grain { index, slices, .. } = target.receive(BRIEFLY).unwrap()? else {
            panic!("samples")
        };
        self.writer
            .open(index)
            .unwrap()
            .commit_slices(slices)
            .unwrap();
        let grain = self
            .domain
            .grain_reader(id())
            .unwrap()
            .try_get_slices(index, slices)
            .unwrap();
        assert!(slices > 0 && grain.valid_slices() == slices && !grain.is_invalid());
        for bytes in grain.layout().byte_ranges(0..slices) {
            let mut found = vec![0; bytes.len()];
            grain.read_at(bytes.start, &mut found).unwrap();
            pattern::check_at(&found, 1, index, bytes.start).unwrap();
        }
        grain.is_complete().then_some(index)
    }
}

fn on(provider: Provider) -> Config {
    Config::new(provider).node("127.0.0.1")
}

/// Sends even grains whole and odd ones in three bands, running `other_end` while it waits.
fn send(
    initiator: &mut Initiator,
    target: &TargetInfo,
    mut write: impl FnMut(u64),
    mut other_end: impl FnMut(),
) {
    let mut finish = |initiator: &mut Initiator| {
        eventually("the initiator to be done", || {
            other_end();
            initiator.progress(BRIEFLY).unwrap() == Progress::Done
        })
    };
    initiator.add_target(target).unwrap();
    finish(initiator);
    for index in GRAINS {
        write(index);
        let band = if index % 2 == 0 { LINES } else { LINES / 3 };
        for start in (0..LINES).step_by(band.into()) {
            initiator
                .transfer_grain(index, start..start + band)
                .unwrap();
            finish(initiator);
        }
    }
}

/// Gives the paths that the source and the target took.
fn cross(from: &str, to: &str, config: &Config) -> [Path; 2] {
    cross_with(from, to, config, TargetInfo::clone)
}

fn cross_with(
    from: &str,
    to: &str,
    config: &Config,
    edit: fn(&TargetInfo) -> TargetInfo,
) -> [Path; 2] {
    let (source, replica) = (Ring::new(from, 3), Ring::new(to, 4));
    let (mut initiator, mut target) = (
        source.initiator(config).unwrap(),
        Target::for_grains(&replica.writer, config).unwrap(),
    );
    let (info, mut complete) = (edit(target.info()), Vec::new());
    let write = |index| source.writer.write(index, &source.picture(index)).unwrap();
    send(&mut initiator, &info, write, || {
        complete.extend(replica.take(&mut target))
    });
    eventually("the last grain", || {
        complete.extend(replica.take(&mut target));
        complete.len() == GRAINS.count()
    });
    assert!(complete.into_iter().eq(GRAINS));
    [initiator.path(), target.path()]
}

#[test]
fn host_and_device_rings_feed_each_other_with_and_without_the_guard() {
    let places = [
        ("host", Path::Direct),
        ("test-linear:0", Path::PinnedStaging),
        ("test-vmm:2", Path::DeviceDirect),
    ];
    for config in [
        on(Provider::Tcp),
        on(Provider::Tcp).guard(false),
        on(Provider::Tcp).lanes(2),
    ] {
        for (from, from_path) in places {
            for (to, to_path) in places {
                assert_eq!(
                    cross(from, to, &config),
                    [from_path, to_path],
                    "{from} to {to}"
                );
            }
        }
    }
}

#[test]
fn a_target_and_a_borrowed_payload_exclude_each_other() {
    let (directory, config) = (TempDomain::new(), on(Provider::Tcp));
    let definition = Definition::opaque(100, Rate::hz(50)).build().unwrap();
    let domain = Domain::open(directory.path()).unwrap();
    let writer = domain.grain_writer(&definition, &WriterOptions::new().exclusive(true));
    let writer = writer.unwrap();
    let target = Target::for_grains(&writer, &config).unwrap();
    assert!(writer.open(0).unwrap().payload_mut().is_err());
    drop(target);
    let mut loan = writer.open(1).unwrap();
    let _bytes = loan.payload_mut().unwrap();
    let refusal = Target::for_grains(&writer, &config);
    assert!(matches!(refusal, Err(Error::Flow(_))));
}

fn wanting_messages(target: &TargetInfo) -> TargetInfo {
    let json = (target.to_json()).replace(r#""id""#, r#""notify":"send","id""#);
    json.parse().unwrap()
}

/// The target is a bare endpoint, so that the test sees the wire.
#[test]
fn a_target_that_wants_messages_gets_four_bytes_behind_the_writes() {
    use grainline_ofi::{self as ofi, sys};

    let source = Ring::new("host", 3);
    let (picture, file) = (source.picture(7), 8192 + source.writer.layout().grain_size);
    let mut memory = vec![0u8; 2 * file + 8];
    let query = ofi::Query::new("tcp", ofi::EndpointType::Msg).caps(sys::FI_MSG | sys::FI_RMA);
    let info = &query.source(Some("127.0.0.1"), Some("0")).run().unwrap()[0];
    let domain = ofi::Domain::open(&ofi::Fabric::open(info).unwrap(), info).unwrap();
    let whole = ofi::Memory {
        address: memory.as_mut_ptr() as u64,
        len: memory.len(),
        kind: ofi::MemoryKind::Host,
    };
    // SAFETY: the memory outlives the region and the endpoint.
    let region =
        unsafe { domain.register(&whole, sys::FI_REMOTE_WRITE | sys::FI_RECV, 5) }.unwrap();
    let events = ofi::EventQueue::open(&domain).unwrap();
    let completions = ofi::CompletionQueue::open(&domain, 64).unwrap();
    let listener = ofi::Listener::open(info, &events).unwrap();
    let slot = |slot: usize| {
        let address = region.remote_address() + (slot * file) as u64;
        json!({"addr": address.to_string(), "len": file.to_string(), "rkey": region.key().to_string()})
    };
    let target = json!({
        "addressFormat": sys::FI_SOCKADDR_IN,
        "fabricAddress": BASE64_STANDARD.encode(listener.address().unwrap()),
        "id": "1", "notify": "send", "provider": "tcp", "regions": [slot(0), slot(1)],
    });
    let target: TargetInfo = target.to_string().parse().unwrap();

    let mut initiator = source.initiator(&on(Provider::Tcp)).unwrap();
    initiator.add_target(&target).unwrap();
    let mut endpoint = None;
    eventually("the connection", || {
        if let Some(ofi::Event::Request(request)) = events.read().unwrap() {
            let opened = ofi::Endpoint::open(request.info(), &completions, &events).unwrap();
            endpoint.insert(opened).accept(&[]).unwrap();
        }
        initiator.progress(BRIEFLY).unwrap() == Progress::Done
    });
    let message = ofi::Segment {
        address: whole.address + 2 * file as u64,
        len: 8,
        descriptor: region.descriptor(),
    };
    // SAFETY: as above.
    assert!(unsafe { endpoint.as_ref().unwrap().receive(message, 1) }.unwrap());

    source.writer.write(7, &picture).unwrap();
    initiator.transfer_grain(7, 0..LINES).unwrap();
    let mut first = [ofi::Completion::default()];
    eventually("the message", || {
        initiator.progress(Duration::ZERO).unwrap();
        completions.read(&mut first).unwrap() == 1
    });
    assert_eq!(
        (first[0].flags & sys::FI_REMOTE_CQ_DATA, first[0].len),
        (0, 4)
    );
    assert_eq!(memory[2 * file..][..4], [1, 0, LINES as u8, 0]);
    assert!(memory[file + 8192..2 * file] == picture);
    eventually("the delivery", || {
        assert_eq!(completions.read(&mut first).unwrap(), 0);
        initiator.progress(BRIEFLY).unwrap() == Progress::Done
    });
    assert_eq!(initiator.target_status(&target).unwrap().delivered, 1);
}

#[test]
fn a_target_takes_messages_in_place_of_immediate_data() {
    for config in [on(Provider::Tcp), on(Provider::Tcp).guard(false)] {
        cross_with("host", "host", &config, wanting_messages);
    }
}

#[test]
fn a_target_asks_for_messages_only_where_there_is_no_immediate_data() {
    for (profile, asks) in [(Profile::Iwarp, true), (Profile::Verbs, false)] {
        profile.run("", || {
            let target = Target::for_grains(&Ring::new("host", 2).writer, &on(Provider::Verbs));
            let json = target.unwrap().info().to_json();
            assert_eq!(json.contains(r#""notify":"send""#), asks);
        });
    }
}

#[test]
fn a_target_that_wants_messages_is_refused_where_they_could_overtake() {
    let (ring, config) = (Ring::new("host", 2), on(Provider::Shm));
    let target = Target::for_grains(&ring.writer, &config).unwrap();
    let mut initiator = ring.initiator(&config).unwrap();
    let refusal = initiator.add_target(&wanting_messages(target.info()));
    assert!(matches!(refusal, Err(Error::Unsupported(why)) if why.contains("notify")));
}

#[test]
fn a_small_grains_user_data_arrives_and_none_of_an_older_grains_stays() {
    const USER_DATA: usize = 4068;
    let definition = Definition::opaque(100, Rate::hz(50)).build().unwrap();
    let directories = [TempDomain::new(), TempDomain::new()];
    let [here, there] = [0, 1].map(|end| Domain::open(directories[end].path()).unwrap());
    let options = WriterOptions::new().slots(2);
    let [source, replica] =
        [&here, &there].map(|domain| domain.grain_writer(&definition, &options).unwrap());
    let config = on(Provider::Tcp);
    let mut target = Target::for_grains(&replica, &config).unwrap();
    let mut initiator = Initiator::new(here.reader(source.id()).unwrap(), &config).unwrap();
    initiator.add_target(target.info()).unwrap();
    eventually("the connection", || {
        target.receive(BRIEFLY).unwrap();
        initiator.progress(BRIEFLY).unwrap() == Progress::Done
    });

    let reader = there.grain_reader(source.id()).unwrap();
    let marks = [0..USER_DATA, 483..485, 0..0, 2000..2001, 4067..4068, 0..0];
    for (index, marked) in (0..).zip(marks) {
        let mut user_data = [0; USER_DATA];
        user_data[marked].fill(index as u8 + 1);
        let payload = pattern::bytes(100, 1, index);
        let mut loan = source.open(index).unwrap();
        loan.set_user_data(&user_data).unwrap();
        loan.write_at(0, &payload).unwrap();
        loan.commit().unwrap();
        let slices = source.layout().total_slices;
        initiator.transfer_grain(index, 0..slices).unwrap();
        eventually_some("the grain", || {
            initiator.progress(Duration::ZERO).unwrap();
            target.receive(BRIEFLY).unwrap()
        });
        replica.open(index).unwrap().commit().unwrap();

        let grain = reader.try_get(index).unwrap();
        assert_eq!(grain.to_vec().unwrap(), payload);
        let mut arrived = [0xff; USER_DATA];
        grain.read_user_data(&mut arrived).unwrap();
        assert!(arrived == user_data, "grain {index}");
    }
}

#[test]
fn shm_takes_shared_device_memory_through_a_device_buffer() {
    let config = on(Provider::Shm).hmem(Hmem::Require);
    assert_eq!(
        cross("test-vmm:2", "test-vmm:2", &config),
        [Path::DeviceBounce; 2]
    );
    assert_eq!(
        cross("test-vmm:2", "test-vmm:2", &config.guard(false)),
        [Path::DeviceBounce; 2]
    );
}

#[test]
fn a_device_ring_has_two_regions_a_slot_unless_it_is_staged() {
    let lengths = |place, hmem| {
        let ring = Ring::new(place, 2);
        let info = Target::for_grains(&ring.writer, &on(Provider::Tcp).hmem(hmem))
            .unwrap()
            .info()
            .to_json();
        let regions = serde_json::from_str::<Value>(&info).unwrap()["regions"].take();
        let length = |region: &Value| region["len"].as_str().unwrap().parse::<usize>().unwrap();
        regions
            .as_array()
            .unwrap()
            .iter()
            .map(length)
            .collect::<Vec<_>>()
    };
    assert_eq!(lengths("test:2", Hmem::Prefer), [8192, 69120, 8192, 69120]);
    assert_eq!(lengths("test:2", Hmem::Off), [77312, 77312]);
}

#[test]
fn required_hmem_is_confirmed_by_registering() {
    let ring = Ring::new("test:0", 2);
    for provider in [Provider::Tcp, Provider::Shm] {
        let config = on(provider).hmem(Hmem::Require);
        assert!(matches!(ring.initiator(&config), Err(Error::Incapable(_))));
        assert!(matches!(
            Target::for_grains(&ring.writer, &config),
            Err(Error::Incapable(_))
        ));
    }
    assert!(matches!(
        Ring::new("placeholder", 2).initiator(&on(Provider::Tcp)),
        Err(Error::Flow(_))
    ));
}

#[test]
fn flows_that_the_wire_cannot_carry_are_refused() {
    let directory = TempDomain::new();
    let domain = Domain::open(directory.path()).unwrap();
    for options in [
        WriterOptions::new().payload(Payload::placeholder()),
        WriterOptions::new().sync_batch(1 << 30).commit_batch(1),
    ] {
        let writer = domain
            .sample_writer(
                &Definition::audio(2, Rate::hz(48_000)).build().unwrap(),
                &options,
            )
            .unwrap();
        assert!(matches!(
            Target::for_samples(&writer, &on(Provider::Tcp)),
            Err(Error::Unsupported(_))
        ));
    }
}

/// The writer, the initiator and the target are three processes, so the initiator imports its ring.
fn cross_processes(place: &str, config: &Config, paths: [Path; 2]) {
    if role("target").is_some() {
        let replica = Ring::new(place, 4);
        let mut target = Target::for_grains(&replica.writer, config).unwrap();
        assert_eq!(target.path(), paths[1]);
        println!("\n{}", target.info().to_json());
        GRAINS.for_each(|index| {
            assert_eq!(
                eventually_some("a grain", || replica.take(&mut target)),
                index
            )
        });
        println!("\nall arrived");
        io::stdin().lines().next();
    } else if let Some(domain) = role("initiator") {
        let mut lines = io::stdin().lines().map(Result::unwrap);
        let mut initiator =
            Initiator::new(Domain::open(domain).unwrap().reader(id()).unwrap(), config).unwrap();
        assert_eq!(initiator.path(), paths[0]);
        let target = lines.next().unwrap().parse().unwrap();
        let write = |index| {
            println!("\nwrite {index}");
            lines.next();
        };
        send(&mut initiator, &target, write, || {});
    } else {
        let source = Ring::new(place, 3);
        let mut target = Process::spawn_with_stdin(&mut role_command("target", ""));
        let mut initiator =
            Process::spawn_with_stdin(&mut role_command("initiator", source.directory.arg()));
        initiator.send_line(target.wait_for_stdout("addressFormat").trim_end());
        for index in GRAINS {
            initiator.wait_for_stdout(&format!("write {index}"));
            source.writer.write(index, &source.picture(index)).unwrap();
            initiator.send_line("");
        }
        target.wait_for_stdout("all arrived");
        initiator.wait().success();
        target.send_line("");
        target.wait().success();
    }
}

#[test]
fn an_imported_ring_leaves_through_a_device_buffer() {
    cross_processes(
        "test-linear:2",
        &on(Provider::Shm).hmem(Hmem::Require),
        [Path::DeviceBounce, Path::DeviceDirect],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn cuda_rings_cross_tcp_needs_gpu() {
    for config in [on(Provider::Tcp), on(Provider::Tcp).guard(false)] {
        assert_eq!(
            cross("cuda-vmm", "cuda-linear", &config),
            [Path::PinnedStaging; 2]
        );
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and GRAINLINE_LIBFABRIC set to a libfabric built with CUDA"]
fn cuda_rings_cross_shm_in_device_memory_needs_gpu_needs_hmem() {
    cross_processes(
        "cuda-linear",
        &on(Provider::Shm).hmem(Hmem::Require),
        [Path::DeviceBounce, Path::DeviceDirect],
    );
}

/// The C tests run on `verbs` only with `--full`, since the guest is slow to compile them.
#[test]
#[ignore = "needs the verbs guest: tests/verbs-guest"]
fn verbs_carries_grains_with_and_without_the_guard_needs_guest() {
    let address = std::env::var("VERBS_GUEST_ADDRESS").expect("not in the verbs guest");
    let config = Config::new(Provider::Verbs).node(&address);
    for config in [
        config.clone(),
        config.clone().guard(false),
        config.clone().lanes(4),
        config.node("2001:db8:1::1"),
    ] {
        let [source, target] = cross("host", "host", &config);
        // Kernels differ in whether they register a reader's read-only mapping.
        assert!(matches!(source, Path::Direct | Path::HostBounce) && target == Path::Direct);
    }
}
