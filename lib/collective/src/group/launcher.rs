//! Reads a rank's place from the variables that its launcher sets.

use crate::error::{Error, Result};

/// The variables that a launcher gives its ranks.
struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// Says that all ranks are on one machine if it equals the size.
    local_size: &'static str,
}

/// Innermost first: torchrun and mpirun are often run inside a Slurm job or an Indexed Job.
const LAUNCHERS: [Launcher; 7] = [
    Launcher {
        rank: "GRAINLINE_RANK",
        size: "GRAINLINE_SIZE",
        local_size: "",
    },
    Launcher {
        rank: "RANK",
        size: "WORLD_SIZE",
        local_size: "LOCAL_WORLD_SIZE",
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
    },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "",
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_NTASKS",
        local_size: "",
    },
    Launcher {
        rank: "JOB_COMPLETION_INDEX",
        size: "GRAINLINE_SIZE",
        local_size: "",
    },
];

/// Where Slurm jobs meet: a port below the ephemeral range that follows from job and step.
const SLURM_PORTS: std::ops::Range<usize> = 20_000..30_000;

#[derive(Debug, PartialEq)]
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
    for launcher in &LAUNCHERS {
        if variable(launcher.rank).is_none() {
            continue;
        }
        let (Some(size), Some(rank)) = (number(launcher.size)?, number(launcher.rank)?) else {
            continue;
        };
        let slurm_nodes = number("SLURM_STEP_NUM_NODES")?.or(number("SLURM_NNODES")?);
        let spread = match number(launcher.local_size)? {
            Some(local_size) => local_size < size,
            None if launcher.rank == "GRAINLINE_RANK" => false,
            None => slurm_nodes.map_or(launcher.rank == "RANK" && size > 1, |nodes| nodes > 1),
        };
        let nodes = variable("SLURM_STEP_NODELIST").or_else(|| variable("SLURM_JOB_NODELIST"));
        let rendezvous = match (variable("MASTER_ADDR"), number("MASTER_PORT")?, nodes) {
            _ if !spread => None,
            // PyTorch's own store has the port itself.
            (Some(host), Some(port), _) if host.contains(':') => {
                Some(format!("[{host}]:{}", port.saturating_add(1)))
            }
            (Some(host), Some(port), _) => Some(format!("{host}:{}", port.saturating_add(1))),
            (.., Some(nodes)) => {
                let (job, step) = (
                    number("SLURM_JOB_ID")?.unwrap_or(0),
                    number("SLURM_STEP_ID")?.unwrap_or(0),
                );
                let port =
                    SLURM_PORTS.start + job.wrapping_mul(16).wrapping_add(step) % SLURM_PORTS.len();
                Some(format!("{}:{port}", first_host(&nodes)))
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
    let remedy = match LAUNCHERS
        .iter()
        .find(|launcher| variable(launcher.rank).is_some())
    {
        Some(launcher) => format!("{} is set, but {} is not", launcher.rank, launcher.size),
        None => "start it with mpirun, torchrun or srun, or set GRAINLINE_RANK and GRAINLINE_SIZE"
            .into(),
    };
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
