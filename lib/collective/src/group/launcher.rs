//! Reads a rank's place from the variables that its launcher sets.

use crate::error::{Error, Result};
use crate::stable_hash::stable_hash;

/// Each launcher's variables for the rank, the size and the number of ranks on this machine.
///
/// Innermost first: torchrun and mpirun are often run inside a Slurm job or an Indexed Job.
const LAUNCHERS: [(&str, &str, Option<&str>); 7] = [
    ("GRAINLINE_RANK", "GRAINLINE_SIZE", None),
    ("RANK", "WORLD_SIZE", Some("LOCAL_WORLD_SIZE")),
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
    ),
    ("PMI_RANK", "PMI_SIZE", Some("MPI_LOCALNRANKS")),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", None),
    ("SLURM_PROCID", "SLURM_NTASKS", None),
    ("JOB_COMPLETION_INDEX", "GRAINLINE_SIZE", None),
];

/// Where Slurm jobs meet: ports below the ephemeral range.
const SLURM_PORTS: std::ops::Range<usize> = 20_000..30_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Launch {
    pub rank: usize,
    pub size: usize,
    pub rendezvous: Option<String>,
    /// Whether the launcher says that ranks are on several machines.
    pub spread: bool,
}

pub(super) fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Launch> {
    let number = |name: &str| {
        let parse = |text: String| {
            text.parse::<usize>()
                .map_err(|_| Error::Invalid(format!("{name} is {text:?}, not a number")))
        };
        variable(name).map(parse).transpose()
    };
    let mut remedy = None;
    for (rank_name, size_name, local_size) in LAUNCHERS {
        let Some(rank) = number(rank_name)? else {
            continue;
        };
        let Some(size) = number(size_name)? else {
            remedy.get_or_insert(format!("{rank_name} is set, but {size_name} is not"));
            continue;
        };
        // Under mpirun, only some nodes are in a step, which started its daemons and not the ranks.
        let in_step = rank_name == "SLURM_PROCID" || number("SLURM_STEP_NUM_TASKS")? == Some(size);
        let of_step = |name| if in_step { number(name) } else { Ok(None) };
        let slurm_nodes = of_step("SLURM_STEP_NUM_NODES")?.or(number("SLURM_NNODES")?);
        let spread = match local_size.map_or(Ok(None), number)? {
            Some(local_size) => local_size < size,
            None if rank_name == "GRAINLINE_RANK" => false,
            None => slurm_nodes.map_or(rank_name == "RANK" && size > 1, |nodes| nodes > 1),
        };
        let nodes = variable("SLURM_STEP_NODELIST").filter(|_| in_step);
        let nodes = nodes.or(variable("SLURM_JOB_NODELIST"));
        let rendezvous = match (variable("MASTER_ADDR"), number("MASTER_PORT")?, nodes) {
            _ if !spread => None,
            // PyTorch's own store has the port itself.
            (Some(host), Some(port), _) if host.contains(':') => {
                Some(format!("[{host}]:{}", port.saturating_add(1)))
            }
            (Some(host), Some(port), _) => Some(format!("{host}:{}", port.saturating_add(1))),
            (.., Some(nodes)) => {
                // Open MPI gives each mpirun of a job its own namespace.
                let namespace = variable("PMIX_NAMESPACE").unwrap_or_default();
                let run =
                    of_step("SLURM_STEP_ID")?.unwrap_or(stable_hash(namespace.as_bytes()) as usize);
                let job = number("SLURM_JOB_ID")?.unwrap_or(0);
                let offset = job.wrapping_mul(16).wrapping_add(run) % SLURM_PORTS.len();
                Some(format!(
                    "{}:{}",
                    first_host(&nodes),
                    SLURM_PORTS.start + offset
                ))
            }
            _ => None,
        };
        return Ok(Launch {
            rank,
            size,
            rendezvous,
            spread,
        });
    }
    let usual = "start it with mpirun, torchrun or srun, or set GRAINLINE_RANK and GRAINLINE_SIZE";
    let remedy = remedy.as_deref().unwrap_or(usual);
    Err(Error::Invalid(format!(
        "this process does not know its rank: {remedy}"
    )))
}

/// The first name of a Slurm host list such as `rack[2-3]-gpu[07,09-12],login1`.
fn first_host(list: &str) -> String {
    let (mut host, mut in_brackets, mut past_first) = (String::new(), false, false);
    for character in list.chars() {
        match character {
            '[' => in_brackets = true,
            ']' => (in_brackets, past_first) = (false, false),
            ',' | '-' if in_brackets => past_first = true,
            ',' => break,
            _ if !past_first => host.push(character),
            _ => {}
        }
    }
    host
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect_in(environment: &str) -> Result<Launch> {
        let pairs = || {
            environment
                .split_whitespace()
                .filter_map(|pair| pair.split_once('='))
        };
        detect(|name| {
            pairs()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn each_launcher_is_understood() {
        let slurm = "SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_JOB_ID=5 SLURM_STEP_ID=1";
        for (environment, rendezvous, spread) in [
            (
                "GRAINLINE_RANK=3 GRAINLINE_SIZE=4 RANK=0 WORLD_SIZE=1",
                None,
                false,
            ),
            (
                "RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=29500",
                None,
                false,
            ),
            (
                "RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29500",
                Some("a:29501"),
                true,
            ),
            (
                "RANK=3 WORLD_SIZE=4 MASTER_ADDR=fd00::1 MASTER_PORT=7",
                Some("[fd00::1]:8"),
                true,
            ),
            (
                "RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 SLURM_PROCID=0 SLURM_NTASKS=1",
                None,
                false,
            ),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4",
                None,
                false,
            ),
            (
                "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2",
                None,
                true,
            ),
            ("PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=4", None, false),
            (
                &format!("{slurm} SLURM_NNODES=1 SLURM_STEP_NODELIST=n1"),
                None,
                false,
            ),
            (
                &format!("{slurm} SLURM_NNODES=2 SLURM_STEP_NODELIST=n[08-09]"),
                Some("n08:20081"),
                true,
            ),
            ("JOB_COMPLETION_INDEX=3 GRAINLINE_SIZE=4", None, false),
        ] {
            let expected = Launch {
                rank: 3,
                size: 4,
                rendezvous: rendezvous.map(String::from),
                spread,
            };
            assert_eq!(detect_in(environment).unwrap(), expected, "{environment}");
        }
    }

    #[test]
    fn under_mpirun_in_a_slurm_job_every_node_finds_the_same_rendezvous() {
        let job = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=2 \
                   SLURM_JOB_ID=5 SLURM_JOB_NODELIST=n[1-3] SLURM_PROCID=0";
        let daemons = "SLURM_STEP_ID=4 SLURM_STEP_NODELIST=n[2-3] SLURM_STEP_NUM_TASKS=2";
        let rendezvous = |step: &str, run: u8| {
            let launch = detect_in(&format!("{job} {step} PMIX_NAMESPACE=prterun-n1-{run}@1"));
            launch.unwrap().rendezvous.unwrap()
        };
        assert!(rendezvous("", 1).starts_with("n1:"));
        assert_eq!(rendezvous("", 1), rendezvous(daemons, 1));
        assert_ne!(rendezvous("", 1), rendezvous("", 2));
    }

    #[test]
    fn missing_and_malformed_variables_are_named() {
        for (environment, words) in [
            ("", "mpirun"),
            ("JOB_COMPLETION_INDEX=1", "GRAINLINE_SIZE is not"),
            ("RANK=-1 WORLD_SIZE=2", "RANK is \"-1\""),
        ] {
            let message = detect_in(environment).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn host_lists_give_their_first_name() {
        for (list, first) in [
            ("a-b", "a-b"),
            ("a,b", "a"),
            ("rack[2-3]-gpu[07,09-12],login1", "rack2-gpu07"),
        ] {
            assert_eq!(first_host(list), first);
        }
    }
}
