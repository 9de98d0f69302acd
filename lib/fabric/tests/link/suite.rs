//! What must hold on every carrier, with one lane and with four.

use grainline_fabric::{LinkOptions, Provider, Transport};
use grainline_strict_libfabric::Profile;

use crate::rig::patient;

pub fn on(provider: impl Into<Transport>, lanes: usize) -> LinkOptions {
    let provider = provider.into();
    let options = patient().provider(provider).lanes(lanes);
    if provider != Provider::Verbs {
        return options;
    }
    let address = std::env::var("VERBS_GUEST_ADDRESS").expect("run this inside tests/verbs-guest");
    options.bind(address.parse().unwrap())
}

/// What a case runs on.
trait Carrier {
    fn run(self, lanes: usize, case: fn(&LinkOptions));
}

impl Carrier for Transport {
    fn run(self, lanes: usize, case: fn(&LinkOptions)) {
        case(&on(self, lanes));
    }
}

impl Carrier for Provider {
    fn run(self, lanes: usize, case: fn(&LinkOptions)) {
        case(&on(self, lanes));
    }
}

/// Several lanes spread over both of the stand-in's adapters.
impl Carrier for Profile {
    fn run(self, lanes: usize, case: fn(&LinkOptions)) {
        Profile::run(self, "", || {
            let options = on(self.provider().parse::<Provider>().unwrap(), lanes);
            match lanes {
                1 => case(&options),
                _ => case(&options.interface("strict0").interface("strict1")),
            }
        });
    }
}

macro_rules! cases {
    ($module:ident, $provider:expr, $lanes:literal, $(#[$attribute:meta])?) => {
        mod $module {
            use super::*;
            cases!(@each $provider, $lanes, [$(#[$attribute])?],
                transfer::large_grains_arrive_whole,
                transfer::every_media_type_arrives_identical,
                transfer::bands_arrive_as_they_are_committed,
                transfer::audio_crosses_the_wrap_between_unequal_rings,
                transfer::ring_depths_may_differ,
                transfer::flags_and_header_bytes_travel,
                transfer::flows_come_and_go_while_others_run,
                transfer::a_racing_writer_never_yields_a_wrong_byte,
                lossless::steps_wait_for_release_and_carry_only_their_ranges,
                following::a_new_replica_starts_at_the_head_or_on_request_at_the_oldest,
                following::a_writers_jump_is_marked_but_is_no_loss_of_the_links,
                following::an_audio_gap_is_silence_at_the_replica,
                following::a_writer_that_goes_back_or_commits_a_grain_again_is_followed,
                following::an_unfinished_grain_stays_unfinished_and_holds_nothing_up,
                following::a_grain_that_one_link_began_is_finished_by_the_next,
                following::the_oldest_grain_of_the_ring_is_readable_now_and_then,
                lossless::the_owner_can_drive_the_link_and_hand_it_back,
                lossless::misuse_is_an_error_and_never_a_wrong_grain,
                lossless::waits_end_when_the_link_breaks,
            );
        }
    };
    (@each $provider:expr, $lanes:literal, [$($attribute:tt)*], $file:ident::$case:ident, $($rest:tt)*) => {
        #[test]
        $($attribute)*
        fn $case() {
            Carrier::run($provider, $lanes, crate::$file::$case);
        }
        cases!(@each $provider, $lanes, [$($attribute)*], $($rest)*);
    };
    (@each $provider:expr, $lanes:literal, [$($attribute:tt)*],) => {};
}

cases!(stream_1_lane, Transport::Stream, 1,);
cases!(stream_4_lanes, Transport::Stream, 4,);
cases!(memory_1_lane, Transport::Local, 1,);
cases!(memory_4_lanes, Transport::Local, 4,);
cases!(tcp_1_lane, Provider::Tcp, 1,);
cases!(tcp_4_lanes, Provider::Tcp, 4,);
cases!(shm_1_lane, Provider::Shm, 1,);
cases!(shm_4_lanes, Provider::Shm, 4,);
cases!(strict_old_efa_1_lane, Profile::EfaOld, 1,);
cases!(strict_new_efa_2_adapters, Profile::EfaNew, 2,);
cases!(strict_verbs_2_adapters, Profile::Verbs, 3,);
cases!(strict_iwarp_1_lane, Profile::Iwarp, 1,);
cases!(needs_guest_verbs_1_lane, Provider::Verbs, 1, #[ignore = "needs the verbs guest"]);
cases!(needs_guest_verbs_4_lanes, Provider::Verbs, 4, #[ignore = "needs the verbs guest"]);
