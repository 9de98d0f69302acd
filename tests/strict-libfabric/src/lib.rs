//! A libfabric for tests that poses as the providers of RDMA adapters, and is as strict as they are.
//!
//! It moves bytes over the system's `tcp` provider, and takes the freedoms that the provider of its
//! [`Profile`] has. When its caller breaks a rule of libfabric's manual, it names the rule and aborts.
//! `tcp` and `shm` themselves pass through. `c/strict.h` lists the freedoms and the rules.
//!
//! Each profile has two adapters, `strict0` and `strict1`. On `verbs` they have the addresses
//! 127.0.0.1 with ::1, and 127.0.0.2.

use std::env;
use std::process::Command;

const PROFILE: &str = "STRICT_LIBFABRIC_PROFILE";

/// What the stand-in poses as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// `efa` in libfabric 1.17.
    EfaOld,
    /// `efa` in libfabric 2.6, with GPUDirect.
    EfaNew,
    /// `verbs` on RoCE or InfiniBand.
    Verbs,
    /// `verbs` on iWARP.
    Iwarp,
}

impl Profile {
    /// Every profile.
    pub const ALL: [Self; 4] = [Self::EfaOld, Self::EfaNew, Self::Verbs, Self::Iwarp];

    /// The name of the provider that it adds.
    pub fn provider(self) -> &'static str {
        match self {
            Self::EfaOld | Self::EfaNew => "efa",
            Self::Verbs | Self::Iwarp => "verbs",
        }
    }

    /// Makes `command` load the stand-in. `fault` is empty, or one of:
    ///
    /// | Fault | What happens |
    /// |---|---|
    /// | `mtu` | Connecting works, but writes of more than 4 KiB vanish. |
    /// | `retries` | From the tenth write on, each fails with a cause that only the provider can name. |
    /// | `event` | On `efa`, the tenth write raises an error on the event queue. |
    /// | `memlock` | Registering more than 4 MiB at once exceeds the locked-memory limit. |
    /// | `no-gpudirect` | On `efa`, device memory can be reached only by calling CUDA. |
    pub fn apply<'a>(self, command: &'a mut Command, fault: &str) -> &'a mut Command {
        assert!(
            std::path::Path::new(env!("STRICT_LIBFABRIC")).exists(),
            "the strict libfabric did not compile; it needs cc and libfabric-dev, which scripts/setup installs"
        );
        command
            .env("GRAINLINE_LIBFABRIC", env!("STRICT_LIBFABRIC"))
            .env(PROFILE, format!("{self:?}"))
            .env("STRICT_LIBFABRIC_FAULT", fault)
            // Tests that are written for the verbs guest look here.
            .env("VERBS_GUEST_ADDRESS", "127.0.0.1")
            // The datagram layer beneath `efa` would otherwise be large, and slow to connect.
            .env("FI_OFI_RXM_MSG_RX_SIZE", "64")
            .env("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "500")
            // Saves a fifth of a second at each load.
            .env("FI_PROVIDER", "tcp,shm,ofi_rxm")
    }

    /// Runs `body` on the stand-in. libfabric is loaded once in a process, so this runs the calling
    /// test again in a child. There, calls with another profile or fault do nothing.
    #[track_caller]
    pub fn run(self, fault: &str, body: impl FnOnce()) {
        if let Ok(profile) = env::var(PROFILE) {
            if profile == format!("{self:?}")
                && env::var("STRICT_LIBFABRIC_FAULT").is_ok_and(|current| current == fault)
            {
                body();
            }
            return;
        }
        let test = std::thread::current().name().expect("a test").to_owned();
        let mut command = Command::new(env::current_exe().expect("the test's own path"));
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
        let output = self.apply(&mut command, fault).output().expect("a child");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let has_passed = output.status.success() && text.contains("1 passed");
        assert!(has_passed, "on {self:?}: {}\n{text}", output.status);
    }
}
