//! The C header and the Rust crate describe the same table.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use grainline_backend::*;
use grainline_test_support::{repository_root, run};

#[test]
fn the_c_header_matches_the_rust_table() {
    let mut source = String::from("#include <stddef.h>\n#include <grainline_backend.h>\n");
    let mut expect = |expression: &str, value: usize| {
        writeln!(
            source,
            "_Static_assert({expression} == {value}, \"{expression}\");"
        )
        .unwrap();
    };
    macro_rules! layouts {
        ($($name:ident { $($member:ident),* })*) => {$(
            expect(concat!("sizeof(Grainline", stringify!($name), ")"), size_of::<$name>());
            $(expect(
                concat!("offsetof(Grainline", stringify!($name), ", ", stringify!($member), ")"),
                offset_of!($name, $member),
            );)*
        )*};
    }
    layouts! {
        Table { version, size, last_error }
        Driver { devices, description }
        DeviceInfo { uuid, memory, interface, features, name }
        Memory { id, address, len }
        Export { memory, handle }
        DmaBuf { offset, fd }
        Stream { handle, device }
        Place { address, stride, device }
        Transfer { to, from, row_len, rows }
        Fold { element, count, output, input_count, inputs }
        Picture { width, height, samples, kr, kb }
        Conversion { pixels, element, flags, width, height, tensor_width, tensor_height, before, matrix, after, limits }
    }
    macro_rules! values {
        ($($name:ident { $($value:ident),* })*) => {$($(
            let name = concat!("GRAINLINE_", stringify!($name), "_", stringify!($value));
            expect(&name.to_uppercase(), $name::$value.0 as usize);
        )*)*};
    }
    values! {
        Status { OK, FAILED, NO_DRIVER, NO_DEVICE, OUT_OF_MEMORY, UNSUPPORTED, INVALID }
        Interface { NONE, SYSTEM, CUDA }
        Sharing { HANDLE, DESCRIPTOR }
        Element { F32, F64, F16, BF16, I32, U32, I64, U8 }
        Operator { SUM, PRODUCT, MIN, MAX }
        Samples { PLANAR_16, RGB_F32 }
        Pixels { V210, NV12, P010, RGBA }
        Access { NONE, READ, READ_WRITE }
    }
    expect("GRAINLINE_BACKEND_ABI_VERSION", ABI_VERSION as usize);
    expect(
        "GRAINLINE_CHANNELS_LAST",
        Conversion::CHANNELS_LAST as usize,
    );
    expect("GRAINLINE_INDIRECT", Conversion::INDIRECT as usize);
    assert_eq!(
        Table::REQUIRED_SIZE,
        256,
        "what the first release asked for"
    );
    for (function, offset) in Table::OFFSETS {
        expect(&format!("offsetof(GrainlineTable, {function})"), *offset);
    }

    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let include = repository_root().join("backends/abi/include");
    let flags = [
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        "-I",
    ];
    run(Command::new("cc").args(flags).arg(include).arg(file.path())).success();
}
