//! Checks of the domain, the process's limits and the clock.

use std::path::Path;

use rustix::fs::{Access, StatVfsMountFlags};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::finding::{Check, Finding, Level};

const MIB: u64 = 1 << 20;
/// Ten 1080p v210 grains: one ring at 50 Hz with the default history.
const HD_RING: u64 = 53 * MIB;
/// Room for the rings of a few UHD flows.
const AMPLE: u64 = 1024 * MIB;
/// TAI minus UTC since 2017.
const LEAP_SECONDS: i64 = 37;

pub(super) fn domain(path: &Path) -> Vec<Finding> {
    let check = Check("domain");
    let shown = path.display();
    let facts =
        grainline::os::is_tmpfs(path).and_then(|tmpfs| Ok((tmpfs, rustix::fs::statvfs(path)?)));
    let (tmpfs, space) = match facts {
        Ok(facts) if path.is_dir() => facts,
        other => {
            let cause = other.map_or_else(|cause| cause.to_string(), |_| "not a directory".into());
            let remedy = "create a directory on tmpfs: mkdir -p /dev/shm/mxl";
            return vec![check.found(Level::Failure, format!("{shown}: {cause}"), remedy)];
        }
    };
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let mut findings = vec![if tmpfs {
        check.ok(format!("{shown} is on tmpfs, with {} MiB free", free / MIB))
    } else {
        check.found(
            Level::Warning,
            format!(
                "{shown} is not on tmpfs: media is written back to disk, and newer kernels refuse \
                 to register it for RDMA"
            ),
            "use a directory under /dev/shm, or mount -t tmpfs; in Kubernetes, an emptyDir with \
             medium: Memory",
        )
    }];
    if space.f_flag.contains(StatVfsMountFlags::RDONLY)
        || rustix::fs::access(path, Access::WRITE_OK).is_err()
    {
        findings.push(check.found(
            Level::Note,
            format!("{shown} is read-only for this user: `read` and `serve` work, `write` and `pull` do not"),
            "to write there, mount it read-write and give this user write permission",
        ));
    } else if space.f_blocks > 0 && free < 2 * HD_RING {
        findings.push(check.found(
            Level::Warning,
            format!(
                "{shown} has {} MiB free; one 1080p50 flow takes 53 MiB",
                free / MIB
            ),
            "enlarge it (mount -o remount,size=4G; docker run --shm-size=4g), or remove \
             writerless flows with `grainline gc`",
        ));
    }
    findings
}

pub(super) fn locked_memory(has_rdma: bool) -> Finding {
    let exempt = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && in_first_user_namespace();
    let limit = getrlimit(Resource::Memlock);
    judge_locked_memory(limit.current, limit.maximum, exempt, has_rdma)
}

/// Capabilities held in any other user namespace do not lift the limit.
fn in_first_user_namespace() -> bool {
    std::fs::read_to_string("/proc/self/uid_map").map_or(true, |map| {
        map.split_whitespace().eq(["0", "0", "4294967295"])
    })
}

fn judge_locked_memory(
    soft: Option<u64>,
    hard: Option<u64>,
    exempt: bool,
    has_rdma: bool,
) -> Finding {
    let check = Check("memlock");
    let Some(soft) = soft else {
        return check.ok("locked memory is unlimited");
    };
    let limit = format!("locked memory is limited to {} KiB", soft / 1024);
    if exempt {
        check.ok(format!(
            "{limit}, which CAP_IPC_LOCK lifts for this process"
        ))
    } else if soft >= AMPLE {
        check.ok(format!(
            "{limit}; the rings that verbs and efa carry must fit in it"
        ))
    } else if hard.is_none_or(|hard| hard >= AMPLE) {
        let message = format!("{limit}; `serve` and `pull` raise that by themselves");
        check.found(
            Level::Note,
            message,
            "for other programs, run `ulimit -l hard` first",
        )
    } else {
        check.found(
            if has_rdma {
                Level::Warning
            } else {
                Level::Note
            },
            format!(
                "{limit}; verbs and efa lock whole rings (53 MiB at 1080p50) and fail with ENOMEM"
            ),
            "ulimit -l unlimited (memlock in /etc/security/limits.conf), LimitMEMLOCK=infinity in \
             a systemd unit, or the IPC_LOCK capability in a container",
        )
    }
}

pub(super) fn tai_offset() -> Finding {
    judge_tai_offset(grainline::time::tai_offset().into())
}

fn judge_tai_offset(seconds: i64) -> Finding {
    let check = Check("tai");
    let message = format!("the kernel's TAI offset is {seconds} s");
    if seconds == LEAP_SECONDS {
        return check.ok(message);
    }
    check.found(
        Level::Warning,
        format!(
            "{message}, not {LEAP_SECONDS} s: indices made here are {} s away from those of a \
             host with the right offset",
            (LEAP_SECONDS - seconds).abs()
        ),
        "set `leapsectz right/UTC` (or `leapseclist`) in chrony.conf, or run ptp4l with phc2sys -a -r; \
         all hosts must agree",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_lock_limit_matters_only_with_rdma() {
        let small = Some(8 * MIB);
        let level = |hard, exempt, rdma| judge_locked_memory(small, hard, exempt, rdma).level;
        assert_eq!(level(small, false, true), Level::Warning);
        assert_eq!(level(small, false, false), Level::Note);
        assert_eq!(level(None, false, true), Level::Note);
        assert_eq!(level(small, true, true), Level::Ok);
        assert_eq!(
            judge_locked_memory(None, None, false, true).level,
            Level::Ok
        );
    }

    #[test]
    fn an_unset_tai_offset_is_a_warning() {
        assert_eq!(judge_tai_offset(37).level, Level::Ok);
        let unset = judge_tai_offset(0);
        assert!(unset.level == Level::Warning && unset.message.contains("37 s away"));
    }

    #[test]
    fn a_domain_must_be_a_directory_on_tmpfs() {
        let level = |path: &str| domain(Path::new(path))[0].level;
        assert_eq!(level("/dev/shm"), Level::Ok);
        assert_eq!(level("/proc"), Level::Warning);
        assert_eq!(level("/dev/null"), Level::Failure);
        assert_eq!(level("/no/such/domain"), Level::Failure);
    }
}
