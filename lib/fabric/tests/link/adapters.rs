//! What only RDMA adapters do: on the strict stand-in, and on Soft-RoCE.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use grainline::PixelFormat;
use grainline_fabric::*;
use grainline_strict_libfabric::Profile;
use grainline_test_support::{DEADLINE, eventually};

use crate::rig::*;
use crate::suite::on;

fn strict(profile: Profile) -> LinkOptions {
    on(profile.provider().parse::<Provider>().unwrap(), 1)
}

/// Sends grains of several writes each, and gives the status of the sender and of the receiver.
fn transfer(options: &LinkOptions) -> [LinkStatus; 2] {
    let rig = Rig::new(options);
    let flow = rig.grains(&video(1920, 270, PixelFormat::V210), &slots(3), &slots(3));
    pass_grains(&flow.writer, &flow.reader, 0..4);
    [rig.link.sender.status(), rig.link.receiver.status()]
}

fn reason(events: &Events) -> String {
    loop {
        if let Event::Broken { reason, .. } = events.next() {
            return reason;
        }
    }
}

#[test]
fn adapters_are_named_and_the_rest_are_accounted_for() {
    Profile::Verbs.run("", || {
        let verbs = || strict(Profile::Verbs);
        for name in ["strict1", "127.0.0.2"] {
            let [_, receiver] = transfer(&verbs().interface(name));
            assert_eq!(receiver.adapters, ["strict1"]);
            assert_eq!(receiver.passed_over, ["strict0: it was not named"]);
        }
        for status in transfer(&verbs().interface("strict0").interface("strict1")) {
            assert_eq!((status.adapters.len(), status.lanes), (2, 2));
        }
        let auto = verbs().provider(Transport::Auto);
        for status in transfer(&auto) {
            assert_eq!(status.adapters, ["strict0"]);
            assert!(status.passed_over[0].starts_with("efa: libfabric finds no"));
            assert!(status.passed_over[1].starts_with("strict1: another has"));
        }
        let (unknown, offer) = (verbs().interface("mlx5_9"), Offer::new(&auto).unwrap());
        let (receiver, _) =
            Receiver::listen(&unknown.clone().provider(Transport::Auto), &offer).unwrap();
        assert!(receiver.status().passed_over[0].contains("mlx5_9"));
        let error = Offer::new(&unknown).unwrap_err();
        assert_eq!(
            error.to_string(),
            r#"verbs has no adapter "mlx5_9"; it has strict0, strict1"#
        );
    });
}

#[test]
fn verbs_takes_an_ipv6_address() {
    Profile::Verbs.run("", || {
        let options = strict(Profile::Verbs).interface("::1");
        let (_, invitation) = Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
        assert!(invitation.address().unwrap().is_ipv6());
        transfer(&options);
    });
}

#[test]
fn a_path_that_drops_full_packets_does_not_count_as_connected() {
    for profile in [Profile::Verbs, Profile::EfaNew] {
        profile.run("mtu", || {
            let options = strict(profile);
            let hasty = options.clone().connect_timeout(Duration::from_secs(2));
            // On a busy machine the time may be up before the test write has been tried.
            eventually("the path to be blamed", || {
                let (_receiver, invitation) =
                    Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
                let sender = Sender::connect(&hasty, &invitation).unwrap();
                let error = sender.wait_connected(DEADLINE).unwrap_err().to_string();
                error.contains("test write") && error.contains("MTU")
            });
        });
    }
}

#[test]
fn a_failure_is_reported_in_the_adapters_own_words() {
    for (profile, fault) in [(Profile::Verbs, "retries"), (Profile::EfaOld, "event")] {
        profile.run(fault, || {
            let rig = Rig::new(&strict(profile));
            let flow = rig.grains(&video(1920, 1080, PixelFormat::V210), &slots(3), &slots(3));
            write_grain(&flow.writer, 0);
            let reason = reason(&rig.link.sender_events);
            assert!(
                reason.contains("transport retry counter exceeded"),
                "{reason}"
            );
        });
    }
}

#[test]
fn a_locked_memory_limit_is_named() {
    Profile::Verbs.run("memlock", || {
        let rig = Rig::new(&strict(Profile::Verbs));
        let picture = video(1920, 1080, PixelFormat::V210);
        let replica = Arc::new(rig.target.domain.writer(&picture, &slots(2)).unwrap());
        let refusal = rig.link.receiver.add(replica, ReceiveOptions::new());
        assert!(refusal.unwrap_err().to_string().contains("ulimit -l"));
    });
}

/// The stand-in aborts if an endpoint that has `FI_HMEM` may call CUDA.
#[test]
fn efa_has_device_memory_only_where_it_needs_no_cuda_call() {
    for (fault, has_hmem) in [("", true), ("no-gpudirect", false)] {
        Profile::EfaNew.run(fault, || {
            let efa = &survey(None).unwrap().interfaces[0];
            assert_eq!(
                (efa.provider, efa.hmem_advertised),
                (Provider::Efa, has_hmem)
            );
            transfer(&strict(Profile::EfaNew).hmem(Hmem::Require));
        });
    }
}

#[test]
fn a_device_is_flushed_before_what_landed_in_it_is_published() {
    for profile in [Profile::Verbs, Profile::Iwarp] {
        profile.run("", || {
            let payload = "test-vmm"
                .parse::<grainline::Payload>()
                .unwrap()
                .on_device(2);
            let rig = Rig::new(&strict(profile));
            let picture = video(1920, 54, PixelFormat::V210);
            let flow = rig.grains(&picture, &slots(3), &slots(3).payload(payload));
            assert_eq!(flow.incoming.status().path, Some(Path::DeviceDirect));
            for index in 0..3 {
                let before = flushes();
                pass_grains(&flow.writer, &flow.reader, index..index + 1);
                assert!(flushes() > before);
            }
        });
    }
}

fn flushes() -> u64 {
    let backend = grainline::payload::Backend::load("test-vmm").unwrap();
    // SAFETY: the library is loaded already, and has this function.
    unsafe {
        let library = libloading::Library::new(backend.path()).unwrap();
        (library.get::<extern "C" fn() -> u64>(b"grainline_test_flushes")).unwrap()()
    }
}

#[test]
fn tcp_marks_both_ends_of_each_lane() {
    let _link = Link::new(&tcp().lanes(2).dscp(45));
    let is_marked = |&number: &i32| {
        // SAFETY: a descriptor that is not open only gives an error.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        rustix::net::getpeername(socket).is_ok() && rustix::net::sockopt::ip_tos(socket) == Ok(180)
    };
    eventually("four marks", || (0..16_384).filter(is_marked).count() == 4);
}

#[test]
#[ignore = "needs the verbs guest"]
fn two_adapters_carry_a_link_over_ipv4_and_ipv6_needs_guest() {
    for names in [["rxe0", "dummy1"], ["2001:db8::1", "2001:db8:1::1"]] {
        let options = on(Provider::Verbs, 2);
        for status in transfer(&names.into_iter().fold(options, LinkOptions::interface)) {
            assert_eq!(status.adapters, ["rxe0", "rxe1"]);
        }
    }
}

#[test]
#[ignore = "needs the verbs guest"]
fn an_adapter_that_comes_late_is_found_needs_guest() {
    let options = on(Provider::Verbs, 1).interface("rxe2");
    assert!(Offer::new(&options).is_err());
    let added = Command::new("/dev/job/add-adapter").arg("2").status();
    assert!(added.unwrap().success());
    assert_eq!(transfer(&options)[1].adapters, ["rxe2"]);
}
