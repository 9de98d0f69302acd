//! Runs every transfer on every provider, with one lane and with four.

use grainline_fabric::{LinkOptions, Provider};

use crate::rig::patient;

pub fn on(provider: Provider, lanes: usize) -> LinkOptions {
    let options = patient().provider(provider).lanes(lanes);
    if provider != Provider::Verbs {
        return options;
    }
    let address = std::env::var("VERBS_GUEST_ADDRESS").expect("run this inside tests/verbs-guest");
    options.bind(address.parse().unwrap())
}

macro_rules! cases {
    ($module:ident, $provider:ident, $lanes:literal, $(#[$attribute:meta])?) => {
        mod $module {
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
            );
        }
    };
    (@each $provider:ident, $lanes:literal, [$($attribute:tt)*], $file:ident::$case:ident, $($rest:tt)*) => {
        #[test]
        $($attribute)*
        fn $case() {
            crate::$file::$case(&super::on(super::Provider::$provider, $lanes));
        }
        cases!(@each $provider, $lanes, [$($attribute)*], $($rest)*);
    };
    (@each $provider:ident, $lanes:literal, [$($attribute:tt)*],) => {};
}

cases!(tcp_1_lane, Tcp, 1,);
cases!(tcp_4_lanes, Tcp, 4,);
cases!(shm_1_lane, Shm, 1,);
cases!(shm_4_lanes, Shm, 4,);
cases!(needs_guest_verbs_1_lane, Verbs, 1, #[ignore = "needs the verbs guest"]);
cases!(needs_guest_verbs_4_lanes, Verbs, 4, #[ignore = "needs the verbs guest"]);
