//! Each path between a device ring and the wire, at either end.
//!
//! The test backend's device 0 cannot be registered, and its device 2 can.

use grainline::payload::Backend;
use grainline::{Definition, GrainReader, GrainWriter, PixelFormat};
use grainline_fabric::Path::{DeviceBounce, DeviceDirect, Direct, PinnedStaging};
use grainline_fabric::Provider::{Shm, Tcp};
use grainline_fabric::*;

use crate::peer::*;
use crate::rig::*;

/// Two planes, each of several writes.
fn picture() -> Definition {
    video(1920, 420, PixelFormat::V210a)
}

/// Whole grains and then bands, more than once round the rings.
fn exercise(writer: &GrainWriter, reader: &GrainReader) {
    pass_grains(writer, reader, 0..4);
    pass_bands(writer, reader, 4..7, 4);
}

/// The source's writer is in another process than the sender, as it usually is.
#[track_caller]
fn pull(
    provider: impl Into<Transport>,
    lanes: usize,
    hmem: Hmem,
    (source, target): (Memory<'_>, Memory<'_>),
    paths: [Path; 2],
) {
    let flow = Flow {
        hmem,
        ..Flow::between(picture(), &ring_in(source, 2), &ring_in(target, 3))
    };
    let link = flow.pull(&patient().provider(provider).lanes(lanes).hmem(hmem), &[]);
    let status = link.incoming.status();
    assert_eq!(
        [status.peer_path, status.path],
        paths.map(Some),
        "from {source:?} to {target:?}"
    );

    exercise(&flow.writer, &flow.reader);
    assert_eq!(
        (link.incoming.status().grains, link.incoming.status().lost),
        (7, 0)
    );
}

/// The source's writer is in the sender's process.
#[track_caller]
fn push(
    provider: impl Into<Transport>,
    hmem: Hmem,
    (source, target): (Memory<'_>, Memory<'_>),
    paths: [Path; 2],
) {
    let (here, there, definition) = (Host::new(), Host::new(), picture());
    let writer = here
        .domain
        .grain_writer(&definition, &ring_in(source, 2))
        .unwrap();
    let mut peer = Peer::new(&there, &[&definition]);
    (peer.provider, peer.hmem, peer.memory) = (
        provider.into(),
        hmem,
        target.map(|(backend, device)| (backend.into(), device)),
    );
    let (_receiver, link) = peer.receive();
    let outgoing = link
        .sender
        .add(here.domain.reader(writer.id()).unwrap(), SendOptions::new())
        .unwrap();

    exercise(&writer, &there.domain.grain_reader(writer.id()).unwrap());
    let status = outgoing.status();
    assert_eq!(
        [status.path, status.peer_path],
        paths.map(Some),
        "from {source:?} to {target:?}"
    );
}

fn staged_through_the_host(linear: Memory<'_>, vmm: Memory<'_>) {
    for on in [Transport::Stream, Tcp.into()] {
        pull(on, 1, Hmem::Prefer, (linear, vmm), [PinnedStaging; 2]);
        pull(on, 4, Hmem::Prefer, (vmm, linear), [PinnedStaging; 2]);
        pull(on, 1, Hmem::Prefer, (None, vmm), [Direct, PinnedStaging]);
        push(on, Hmem::Prefer, (linear, None), [PinnedStaging, Direct]);
    }
    for (source, target) in [(linear, vmm), (None, linear), (vmm, None)] {
        let rig = Rig::new(&patient().provider(Transport::Local));
        for definition in [picture(), video(96, 20, PixelFormat::V210)] {
            let flow = rig.grains(&definition, &ring_in(source, 2), &ring_in(target, 3));
            exercise(&flow.writer, &flow.reader);
            assert_eq!(flow.incoming.status().path, Some(Path::LocalCopy));
        }
    }
    let rig = Rig::new(&patient());
    let small = rig.grains(
        &video(96, 20, PixelFormat::V210),
        &slots(2),
        &ring_in(vmm, 2),
    );
    exercise(&small.writer, &small.reader);
}

fn hmem_on_shm(linear: Memory<'_>, vmm: Memory<'_>) {
    push(
        Shm,
        Hmem::Require,
        (linear, linear),
        [DeviceDirect, DeviceDirect],
    );
    pull(
        Shm,
        1,
        Hmem::Require,
        (linear, linear),
        [DeviceBounce, DeviceDirect],
    );
    pull(
        Shm,
        4,
        Hmem::Require,
        (vmm, vmm),
        [DeviceBounce, DeviceBounce],
    );
    pull(Shm, 1, Hmem::Prefer, (None, linear), [Direct, DeviceDirect]);
    push(Shm, Hmem::Prefer, (linear, None), [DeviceDirect, Direct]);
    pull(
        Shm,
        1,
        Hmem::Off,
        (linear, vmm),
        [PinnedStaging, PinnedStaging],
    );
}

/// Each end chooses for itself.
fn hmem_at_one_end_only(linear: Memory<'_>) {
    for (sending, receiving, paths) in [
        (Hmem::Prefer, Hmem::Off, [DeviceBounce, PinnedStaging]),
        (Hmem::Off, Hmem::Prefer, [PinnedStaging, DeviceDirect]),
    ] {
        let flow = Flow {
            hmem: sending,
            ..Flow::between(picture(), &ring_in(linear, 2), &ring_in(linear, 2))
        };
        let link = flow.pull(&patient().provider(Shm).hmem(receiving), &[]);
        assert_eq!(
            [
                link.incoming.status().peer_path,
                link.incoming.status().path
            ],
            paths.map(Some)
        );
        exercise(&flow.writer, &flow.reader);
    }
}

fn requiring_hmem_on_tcp_is_refused(memory: Memory<'_>, cause: &str) {
    let (rig, definition) = (Rig::new(&tcp().hmem(Hmem::Require)), small_video());
    let writer = rig
        .source
        .domain
        .writer(&definition, &ring_in(memory, 2))
        .unwrap();
    let sending = rig
        .link
        .sender
        .add(
            rig.source.domain.reader(definition.id()).unwrap(),
            SendOptions::new(),
        )
        .unwrap_err();
    for error in [
        sending,
        rig.link
            .receiver
            .add(writer, ReceiveOptions::new())
            .unwrap_err(),
    ] {
        assert!(
            matches!(error, Error::HmemUnavailable { .. }) && error.to_string().contains(cause),
            "{error}"
        );
    }
    let host = rig.grains(&small_video(), &slots(2), &slots(2));
    pass_grains(&host.writer, &host.reader, 0..1);
}

#[test]
fn memory_that_cannot_be_registered_is_staged() {
    if !play_if_child() {
        staged_through_the_host(Some(("test-linear", 0)), Some(("test-vmm", 0)));
        requiring_hmem_on_tcp_is_refused(Some(("test", 0)), "no network can reach");
    }
}

#[test]
fn shm_takes_own_memory_directly_and_bounces_the_rest() {
    if !play_if_child() {
        hmem_on_shm(Some(("test-linear", 2)), Some(("test-vmm", 2)));
        hmem_at_one_end_only(Some(("test-linear", 2)));
    }
}

#[test]
fn other_providers_take_shared_descriptors_directly() {
    if !play_if_child() {
        let vmm = Some(("test-vmm", 2));
        pull(
            Tcp,
            2,
            Hmem::Require,
            (vmm, vmm),
            [DeviceDirect, DeviceDirect],
        );
        pull(
            Tcp,
            1,
            Hmem::Prefer,
            (Some(("test-linear", 2)), Some(("test", 0))),
            [DeviceBounce, PinnedStaging],
        );
    }
}

#[test]
fn a_placeholder_flow_is_refused_by_name() {
    let (rig, definition) = (Rig::new(&tcp()), small_video());
    let writer = rig
        .target
        .domain
        .writer(
            &definition,
            &slots(2).payload(grainline::Payload::placeholder()),
        )
        .unwrap();
    let error = rig
        .link
        .receiver
        .add(writer, ReceiveOptions::new())
        .unwrap_err();
    assert!(error.to_string().contains("placeholder"), "{error}");
}

const LINEAR: Memory<'_> = Some(("cuda-linear", 0));
const VMM: Memory<'_> = Some(("cuda-vmm", 0));

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn needs_gpu_cuda_crosses_tcp_through_pinned_staging() {
    if !play_if_child() {
        staged_through_the_host(LINEAR, VMM);
        requiring_hmem_on_tcp_is_refused(VMM, "no FI_HMEM");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and GRAINLINE_LIBFABRIC set to a libfabric built with CUDA"]
fn needs_gpu_needs_hmem_cuda_crosses_shm_in_device_memory() {
    if !play_if_child() {
        let found = survey(Backend::load("cuda").unwrap().device(0).ok()).unwrap();
        assert!(
            found
                .interfaces
                .iter()
                .any(|one| one.provider == Shm && one.hmem_registers == Some(true)),
            "{found:?}"
        );
        hmem_on_shm(LINEAR, VMM);
        hmem_at_one_end_only(LINEAR);
    }
}
