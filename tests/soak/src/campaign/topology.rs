//! Which processes run, and where.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use grainline_test_support::binary;

use super::audit::Audit;
use super::member::{Job, Member};
use super::sandbox::{Host, Sandbox};
use crate::media::Flow;
use crate::message::{Assignment, RankSettings, Role, Style};
use crate::options::{Options, Part, spelling};

/// Shorter than many faults, so that readers and senders are overtaken.
const SOURCE_HISTORY: Duration = Duration::from_secs(1);
/// Longer than most outages, so that the audit sees what a replica lacks.
const DEEP: Duration = Duration::from_secs(8);
/// Shorter than the source's, so that a puller that catches up laps its own ring.
const SHALLOW: Duration = Duration::from_millis(400);

pub struct Topology {
    pub members: Vec<Member>,
    pub audits: Vec<Audit>,
    pub source: PathBuf,
}

struct Builder<'a> {
    sandbox: &'a Sandbox,
    options: &'a Options,
    flows: Vec<Flow>,
    topology: Topology,
}

pub fn assemble(sandbox: &Sandbox, options: &Options) -> Result<Topology> {
    let source = sandbox.make_domain("source", SOURCE_HISTORY)?;
    let mut flows = Vec::new();
    if [Part::Flows, Part::Links, Part::Copies]
        .into_iter()
        .any(|part| options.runs(part))
    {
        flows.extend([Flow::Video, Flow::Data, Flow::Audio]);
    }
    flows.extend(options.runs(Part::C).then_some(Flow::CVideo));
    flows.extend(options.runs(Part::Pipelines).then_some(Flow::GstVideo));
    let topology = Topology {
        members: Vec::new(),
        audits: Vec::new(),
        source,
    };
    let mut builder = Builder {
        sandbox,
        options,
        flows,
        topology,
    };
    builder.source()?;
    if options.runs(Part::Links) {
        builder.links()?;
    }
    if options.runs(Part::Copies) {
        builder.copies()?;
    }
    if options.runs(Part::Collectives) {
        builder.group("one-node", [Host::Near; 3])?;
        builder.group("two-nodes", [Host::Near, Host::Near, Host::Far])?;
    }
    if let Some(plant) = options.plant
        && !builder
            .topology
            .members
            .iter()
            .any(|member| member.name == plant.process())
    {
        bail!(
            "--plant {} needs {}, which --parts leaves out",
            spelling(&plant),
            plant.process()
        );
    }
    Ok(builder.topology)
}

impl Builder<'_> {
    fn source(&mut self) -> Result<()> {
        let source = self.topology.source.clone();
        for flow in self.flows.clone() {
            let writer = self.client(
                &format!("writer-{}", flow.name()),
                Host::Near,
                &source,
                Role::Writer(flow),
            )?;
            writer.spared = flow == Flow::Data;
        }
        if self.options.runs(Part::Flows) {
            self.reader("source-copying", &source, Style::Copying, true)?;
            self.reader("source-in-place", &source, Style::InPlace, false)?;
        }
        if self.options.runs(Part::C) {
            self.reader("source-c", &source, Style::C, true)?;
        }
        if self.options.runs(Part::Pipelines) {
            self.reader("source-pipeline", &source, Style::Pipeline, true)?;
        }
        Ok(())
    }

    /// Each end that is spared has a peer that is not.
    fn links(&mut self) -> Result<()> {
        let [mortal, spared] =
            [("server", 7440, false), ("server-spared", 7441, true)].map(|(name, port, spared)| {
                let (address, source) = (
                    self.sandbox.address(Host::Near, port),
                    self.topology.source.clone(),
                );
                let mut command = self.sandbox.command(Host::Near, binary("grainline"));
                command
                    .args(["serve", "--no-auth", "--listen", &address, "--domain"])
                    .arg(&source);
                self.add(Member::new(name, Job::Server, source, command))
                    .spared = spared;
                address
            });
        let domain = self.puller("puller-spared", Host::Far, &[&mortal], DEEP, true)?;
        self.reader("puller-spared-in-place", &domain, Style::InPlace, true)?;
        let on_libfabric = [&spared, "--provider", "tcp", "--lanes", "2"];
        let domain = self.puller("puller", Host::Far, &on_libfabric, DEEP, false)?;
        self.reader("puller-copying", &domain, Style::Copying, false)?;
        let domain = self.puller("puller-shallow", Host::Far, &[&spared], SHALLOW, false)?;
        self.reader("puller-shallow-in-place", &domain, Style::InPlace, false)?;
        if self.options.runs(Part::C) {
            self.reader("puller-shallow-c", &domain, Style::C, false)?;
        }
        Ok(())
    }

    fn copies(&mut self) -> Result<()> {
        let source = self.topology.source.to_string_lossy().into_owned();
        let domain = self.puller("copier", Host::Near, &[&source], DEEP, false)?;
        self.reader("copier-copying", &domain, Style::Copying, false)?;
        let domain = self.puller("copier-shallow", Host::Near, &[&source], SHALLOW, true)?;
        self.reader("copier-shallow-in-place", &domain, Style::InPlace, false)?;
        if self.options.runs(Part::Pipelines) {
            self.reader("copier-shallow-pipeline", &domain, Style::Pipeline, false)?;
        }
        Ok(())
    }

    fn puller(
        &mut self,
        name: &str,
        host: Host,
        arguments: &[&str],
        history: Duration,
        spared: bool,
    ) -> Result<PathBuf> {
        let (domain, member) = (
            self.sandbox.make_domain(name, history)?,
            self.topology.members.len(),
        );
        let address = self.sandbox.address(host, 7500 + member as u16);
        let mut command = self.sandbox.command(host, binary("grainline"));
        command
            .arg("pull")
            .args(arguments)
            .arg("--domain")
            .arg(&domain);
        command.args([
            "--all",
            "--grace",
            "600",
            "--remove-on-exit",
            "--no-auth",
            "--listen",
            &address,
        ]);
        self.add(Member::new(name, Job::Puller, domain.clone(), command))
            .spared = spared;
        if history == DEEP {
            self.topology
                .audits
                .push(Audit::new(member, address, &domain, &self.flows)?);
        }
        Ok(domain)
    }

    fn group(&mut self, name: &str, hosts: [Host; 3]) -> Result<()> {
        let has_two_nodes = hosts.contains(&Host::Far);
        let near = self.sandbox.make_domain(name, SOURCE_HISTORY)?;
        for (rank, host) in hosts.into_iter().enumerate() {
            let domain = match host {
                Host::Near => near.clone(),
                Host::Far => self
                    .sandbox
                    .make_domain(&format!("{name}-{rank}"), SOURCE_HISTORY)?,
            };
            let rendezvous = has_two_nodes.then(|| self.sandbox.address(Host::Near, 7600));
            let settings = RankSettings {
                group: name.to_owned(),
                rank,
                size: hosts.len(),
                rendezvous,
            };
            self.client(
                &format!("rank-{name}-{rank}"),
                host,
                &domain,
                Role::Rank(settings),
            )?
            .spared = rank == 0;
        }
        Ok(())
    }

    fn reader(&mut self, name: &str, domain: &Path, style: Style, spared: bool) -> Result<()> {
        let mut flows = self.flows.clone();
        flows.retain(|flow| match style {
            Style::C => !matches!(flow, Flow::Data | Flow::Audio),
            Style::Pipeline => *flow != Flow::Data,
            Style::Copying | Style::InPlace => true,
        });
        self.client(
            &format!("reader-{name}"),
            Host::Near,
            domain,
            Role::Reader(style, flows),
        )?
        .spared = spared;
        Ok(())
    }

    fn client(&mut self, name: &str, host: Host, domain: &Path, role: Role) -> Result<&mut Member> {
        let plant = self.options.plant.filter(|plant| plant.process() == name);
        let assignment = Assignment {
            domain: domain.to_owned(),
            role,
            plant,
        };
        let mut command = self.sandbox.command(host, std::env::current_exe()?);
        command
            .arg("--act")
            .arg(serde_json::to_string(&assignment)?);
        // The pipelines load the one plugin that they need.
        command.env("GST_REGISTRY_DISABLE", "yes");
        // As the manual advises a program that may be told to stop while libfabric loads.
        command.env("IPATH_NO_BACKTRACE", "1");
        Ok(self.add(Member::new(
            name,
            Job::Client(assignment.role),
            assignment.domain,
            command,
        )))
    }

    fn add(&mut self, member: Member) -> &mut Member {
        self.topology.members.push(member);
        self.topology.members.last_mut().expect("just pushed")
    }
}
