//! What a process costs: CPU time and memory.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::CpuSet;
use rustix::time::{ClockId, clock_gettime};

fn clock(id: ClockId) -> Duration {
    let time = clock_gettime(id);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A monotonic time that other processes on this host can compare with theirs.
pub fn monotonic_ns() -> u64 {
    clock(ClockId::Monotonic).as_nanos() as u64
}

/// User and system time of all this process's threads.
pub fn process_cpu_time() -> Duration {
    clock(ClockId::ProcessCPUTime)
}

/// User and system time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    clock(ClockId::ThreadCPUTime)
}

/// User and system time of another process, to the nanosecond.
pub fn cpu_time_of(pid: u32) -> Result<Duration> {
    let mut id = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: each call writes only to the local that it is given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut id) == 0
            && libc::clock_gettime(id, &mut time) == 0
    };
    ensure!(read, "cannot read the CPU time of process {pid}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// This process's resident bytes apart from shared memory. See [`own_memory_of`].
pub fn own_memory() -> Result<u64> {
    own_memory_of(std::process::id())
}

/// A process's resident heap, stacks, code and data. Rings on tmpfs are not included.
pub fn own_memory_of(pid: u32) -> Result<u64> {
    let status = procfs::process::Process::new(pid.try_into()?)?.status()?;
    let kilobytes = status.rssanon.zip(status.rssfile);
    let (private, files) = kilobytes.with_context(|| format!("process {pid} has ended"))?;
    Ok((private + files) * 1024)
}

/// Binds the calling thread to the `nth` of the cores that it may use, wrapping around.
///
/// Threads and children that it starts afterwards inherit the binding.
pub fn pin_to_core(nth: usize) -> Result<()> {
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .collect();
    let mut one = CpuSet::new();
    one.set(cores[nth % cores.len()]);
    Ok(rustix::thread::sched_setaffinity(None, &one)?)
}

/// Measures the share of one core used since it was made.
#[derive(Debug)]
pub struct CpuMeter {
    subject: Subject,
    used: Duration,
    start: Instant,
}

#[derive(Debug, Clone, Copy)]
enum Subject {
    Thread,
    Process(u32),
}

impl CpuMeter {
    /// Meters the calling thread, which must also be the one that reads the meter.
    pub fn thread() -> Self {
        Self::starting(Subject::Thread, thread_cpu_time())
    }

    /// Meters another process.
    pub fn of(pid: u32) -> Result<Self> {
        Ok(Self::starting(Subject::Process(pid), cpu_time_of(pid)?))
    }

    fn starting(subject: Subject, used: Duration) -> Self {
        let start = Instant::now();
        Self {
            subject,
            used,
            start,
        }
    }

    /// CPU time as a percentage of the time passed: 100 is one busy core.
    pub fn percent(&self) -> Result<f64> {
        let used = match self.subject {
            Subject::Thread => thread_cpu_time(),
            Subject::Process(pid) => cpu_time_of(pid)?,
        };
        let used = used.saturating_sub(self.used);
        Ok(100.0 * used.as_secs_f64() / self.start.elapsed().as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touched_memory_counts_as_own() {
        let ballast = std::hint::black_box(vec![1u8; 32 << 20]);
        assert!(own_memory().unwrap() > ballast.len() as u64);
    }

    #[test]
    fn cpu_time_by_id_is_the_process_clock() {
        let before = process_cpu_time();
        let by_id = cpu_time_of(std::process::id()).unwrap();
        assert!(before <= by_id && by_id <= process_cpu_time());
    }
}
