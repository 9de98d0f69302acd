//! How soon a replica's reader has live 1080p50 again, counted from the end of each kind of fault.
//! A restart ends when the new process is launched, so its start-up counts.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::{Better, Measurement, Options, Report, Samples, Scratch, Target};
use anyhow::{Context, Result, ensure};
use grainline::{Definition, Domain, GrainReader, Rate};
use grainline_mirror::Transport;
use rustix::process::Signal;

use super::agent::Agent;

/// On either side of TCP's first two retransmissions, and of the link's timeout of 1 s.
const OUTAGES_MS: [u64; 6] = [300, 150, 650, 800, 1500, 3300];

#[derive(Clone, Copy)]
enum Party {
    Producer,
    Server,
    Puller,
}

struct Scene {
    agents: [Option<Agent>; 3],
    flow: Definition,
    address: String,
    source: Scratch,
    target: Scratch,
}

impl Scene {
    fn new(address: &str) -> Result<Self> {
        Ok(Self {
            agents: [None, None, None],
            flow: Definition::video(1920, 1080, Rate::hz(50)).build()?,
            address: address.into(),
            source: Scratch::new()?,
            target: Scratch::new()?,
        })
    }

    fn agent(&mut self, party: Party) -> Result<&mut Agent> {
        Ok(match &mut self.agents[party as usize] {
            Some(agent) => agent,
            none => none.insert(Agent::spawn()?),
        })
    }

    fn start(&mut self, party: Party) -> Result<()> {
        let (source, target) = (self.source.path().to_owned(), self.target.path().to_owned());
        let (flow, address) = (self.flow.clone(), self.address.clone());
        let agent = self.agent(party)?;
        match party {
            Party::Producer => agent.produce(&source, &flow)?,
            Party::Server => self.address = agent.serve(&source, &address)?,
            Party::Puller => agent.pull(&target, &address, Transport::Stream, None)?,
        }
        Ok(())
    }

    /// Starts everyone, and gives the one handle that is kept through all faults.
    fn start_all(&mut self) -> Result<GrainReader> {
        [Party::Producer, Party::Server, Party::Puller]
            .into_iter()
            .try_for_each(|party| self.start(party))?;
        self.agent(Party::Puller)?.wait_for_flows(1)?;
        Ok(Domain::open(self.target.path())?.grain_reader(self.flow.id())?)
    }

    /// Puts the server and the puller in network namespaces joined by a veth pair.
    fn separate(&mut self) -> Result<()> {
        self.agent(Party::Server)?.isolate()?;
        self.agent(Party::Server)?.shell("nft list tables")?;
        self.agent(Party::Puller)?.isolate()?;
        let far = self.agent(Party::Puller)?.id();
        self.agent(Party::Server)?.shell(format!(
            "ip link add wire type veth peer name wire netns {far}"
        ))?;
        for (party, n) in [(Party::Server, 1), (Party::Puller, 2)] {
            let script = format!(
                "ip link set lo up && ip address add 10.9.0.{n}/24 dev wire && ip link set wire up"
            );
            self.agent(party)?.shell(script)?;
        }
        Ok(())
    }
}

/// Waits for a valid grain that was made after this call.
fn wait_for_live(replica: &GrainReader) -> Result<()> {
    let (start, fresh) = (Instant::now(), replica.info().rate.current_index());
    let is_live =
        |head| head > fresh && replica.try_get(head).is_ok_and(|grain| !grain.is_invalid());
    while !replica.head().is_some_and(is_live) {
        ensure!(!replica.is_gone(), "the replica's reader lost its handle");
        ensure!(
            start.elapsed() < Duration::from_secs(30),
            "media did not resume"
        );
        sleep(Duration::from_millis(2));
    }
    Ok(())
}

type Step<'a> = &'a dyn Fn(&mut Scene) -> Result<()>;

struct Trial<'a> {
    scene: Scene,
    replica: GrainReader,
    outages: &'a [u64],
    report: &'a mut Report,
}

impl Trial<'_> {
    fn fault(&mut self, name: &str, begin: Step, end: Step) -> Result<()> {
        let mut times = Samples::new();
        for &outage in self.outages {
            wait_for_live(&self.replica)?;
            sleep(Duration::from_millis(300));
            begin(&mut self.scene)?;
            sleep(Duration::from_millis(outage));
            let ended = Instant::now();
            end(&mut self.scene)?;
            wait_for_live(&self.replica).with_context(|| name.to_owned())?;
            times.push(ended.elapsed().as_secs_f64() * 1e3);
        }
        self.report.add(Measurement::new(
            format!("recovery: {name}"),
            "ms",
            Better::Lower,
            &times,
        ));
        self.report.target(Target::at_most(
            format!("slowest recovery: {name} (ms)"),
            times.max(),
            300.0,
        ));
        Ok(())
    }
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let outages = options.pick(&OUTAGES_MS[..], &OUTAGES_MS[..1]);
    let mut scene = Scene::new("127.0.0.1:0")?;
    let mut trial = Trial {
        replica: scene.start_all()?,
        scene,
        outages,
        report,
    };
    for (name, party) in [
        ("producer", Party::Producer),
        ("server", Party::Server),
        ("puller", Party::Puller),
    ] {
        let signal = |signal| move |scene: &mut Scene| scene.agent(party)?.signal(signal);
        trial.fault(
            &format!("{name} frozen"),
            &signal(Signal::STOP),
            &signal(Signal::CONT),
        )?;
        let kill = |scene: &mut Scene| {
            scene.agents[party as usize] = None;
            Ok(())
        };
        trial.fault(&format!("{name} killed"), &kill, &|scene| {
            scene.start(party)
        })?;
    }
    drop(trial);

    let mut scene = Scene::new("10.9.0.1:0")?;
    if let Err(cause) = scene.separate() {
        report.skip(
            "recovery: network cut",
            format!("it needs root, iproute2 and nftables ({cause})"),
        );
        return Ok(());
    }
    let mut trial = Trial {
        replica: scene.start_all()?,
        scene,
        outages,
        report,
    };
    for (name, party) in [("server", Party::Server), ("puller", Party::Puller)] {
        let set = |state| {
            move |scene: &mut Scene| {
                scene
                    .agent(party)?
                    .shell(format!("ip link set wire {state}"))
            }
        };
        trial.fault(
            &format!("network cut at the {name}"),
            &set("down"),
            &set("up"),
        )?;
    }
    // Neither host sees this one, as when a switch between them fails.
    let at_both = |script: &'static str| {
        move |scene: &mut Scene| {
            [Party::Server, Party::Puller]
                .into_iter()
                .try_for_each(|party| scene.agent(party)?.shell(script))
        }
    };
    let drop_all = "nft 'table ip cut { chain in { type filter hook input priority 0; drop; }; }'";
    trial.fault(
        "network cut between them",
        &at_both(drop_all),
        &at_both("nft delete table ip cut"),
    )
}
