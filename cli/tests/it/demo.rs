//! `demo`

use crate::studio::Studio;

#[test]
fn it_checks_every_frame_and_ends_by_itself() {
    let outcome = Studio::new().json("demo --frames 5 --payload host --json");
    assert_eq!(outcome["frames"], 5);
}
