//! Runs part of a test in another process.

use std::process::Command;

const ROLE: &str = "GRAINLINE_TEST_ROLE";
const ARGUMENT: &str = "GRAINLINE_TEST_ARGUMENT";

/// The argument given to [`role_command`], if this process was started in the role `name`.
///
/// A test with roles begins with `if let Some(argument) = role("writer") { …; return; }`.
pub fn role(name: &str) -> Option<String> {
    let wanted = std::env::var(ROLE).ok()?;
    (wanted == name).then(|| std::env::var(ARGUMENT).unwrap_or_default())
}

/// A command that runs the current test again, in the role `name`.
///
/// Call it on the test's own thread, whose name is the test's.
#[track_caller]
pub fn role_command(name: &str, argument: impl AsRef<std::ffi::OsStr>) -> Command {
    assert!(
        role(name).is_none(),
        "the role {name:?} would start itself: begin the test with `if let Some(..) = role({name:?})`"
    );
    let thread = std::thread::current();
    let test = thread.name().filter(|name| *name != "main");
    let test = test.expect("role_command must be called on the test's own thread");
    let mut command = Command::new(std::env::current_exe().expect("the test's own path"));
    // `--quiet` keeps the harness from starting the line that the role's first output goes on.
    command
        .args([
            test,
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--quiet",
        ])
        .env(ROLE, name)
        .env(ARGUMENT, argument);
    command
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Process;

    #[test]
    fn a_role_runs_in_another_process() {
        if let Some(argument) = role("greeter") {
            println!("hello {argument} from {}", std::process::id());
            return;
        }
        let mut child = Process::spawn(&mut role_command("greeter", "parent"));
        let expected = format!("hello parent from {}", child.id());
        assert_eq!(child.wait_for_stdout("hello"), expected);
        child.wait().success();
    }
}
