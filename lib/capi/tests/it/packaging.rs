//! The names by which build systems and the loader find the library.

use std::fs;
use std::process::Command;

use crate::c::succeed;
use crate::prefix;

#[test]
fn the_library_has_mxls_names() {
    let library = prefix::installed().join("lib/libmxl.so");
    assert_eq!(fs::read_link(&library).unwrap().as_os_str(), "libmxl.so.1");
    assert!(library.canonicalize().unwrap().ends_with("libmxl.so.1.2"));
    assert!(
        succeed(Command::new("readelf").arg("--dynamic").arg(library)).contains("[libmxl.so.1]")
    );
}

#[test]
fn pkg_config_knows_both_modules() {
    assert_eq!(
        prefix::pkg_config(&["--modversion", "libmxl", "libmxl-fabrics"]),
        ["1.2.0"; 2]
    );
    assert_eq!(
        prefix::pkg_config(&["--libs-only-l", "libmxl-fabrics"]),
        ["-lmxl-fabrics", "-lmxl"]
    );
}

#[test]
fn a_cmake_project_finds_the_package() {
    let project = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let lists = r#"
        cmake_minimum_required(VERSION 3.16)
        project(user C)
        foreach(version 1.1 1.3 1.2.1 2.2)
          find_package(mxl ${version} QUIET)
          if(mxl_FOUND)
            message(FATAL_ERROR "accepted as ${version}")
          endif()
        endforeach()
        find_package(mxl 1.2 REQUIRED)
        find_package(mxl REQUIRED)
        add_executable(user user.c)
        target_link_libraries(user mxl::mxl)
        add_library(headers_only OBJECT user.c)
        target_link_libraries(headers_only mxl::mxl-headers mxl::mxl-fabrics-headers)
    "#;
    let source = "#include <mxl/time.h>\nint main(void) { return mxlGetTime() == 0; }\n";
    fs::write(project.path().join("CMakeLists.txt"), lists).unwrap();
    fs::write(project.path().join("user.c"), source).unwrap();
    succeed(
        Command::new("cmake")
            .arg(".")
            .env("CMAKE_PREFIX_PATH", prefix::installed())
            .current_dir(&project),
    );
    succeed(
        Command::new("cmake")
            .args(["--build", "."])
            .current_dir(&project),
    );
    succeed(Command::new(project.path().join("user")).env_remove("LD_LIBRARY_PATH"));
}
