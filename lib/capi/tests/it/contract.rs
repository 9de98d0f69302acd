//! The C tests of the core API. Each runs at full speed, then under valgrind.

use crate::c::Program;

macro_rules! c_tests {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            Program::test(stringify!($name)).run().run_under_valgrind();
        }
    )*};
}

c_tests!(
    abi,
    additions,
    definitions,
    files,
    grains,
    groups,
    guest,
    handles,
    instance,
    lifetime,
    payloads,
    samples,
    writers
);

#[test]
#[ignore = "needs root, to mount file systems"]
fn mounts_needs_root() {
    Program::test("mounts").run().run_under_valgrind();
}
